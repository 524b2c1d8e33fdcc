//! Parses Kubernetes quantities, such as `10Gi`, `1.5G` and `1e6`.

/// Each suffix with the power of two that it multiplies by.
const BINARY_SUFFIXES: [(&str, u32); 7] = [
    ("", 0),
    ("Ki", 10),
    ("Mi", 20),
    ("Gi", 30),
    ("Ti", 40),
    ("Pi", 50),
    ("Ei", 60),
];
/// Each suffix with the power of ten that it multiplies by.
const DECIMAL_SUFFIXES: [(&str, i32); 9] = [
    ("n", -9),
    ("u", -6),
    ("m", -3),
    ("k", 3),
    ("M", 6),
    ("G", 9),
    ("T", 12),
    ("P", 15),
    ("E", 18),
];

/// A multiplier of `2^binary * 10^decimal`.
struct Exponents {
    binary: u32,
    decimal: i32,
}

/// Returns the quantity's value, rounded away from zero as Kubernetes does. Returns None if the
/// text is not a quantity, or the value does not fit.
pub(crate) fn parse(text: &str) -> Option<i64> {
    match text.strip_prefix('-') {
        Some(unsigned) => Some(-parse_unsigned(unsigned)?),
        None => parse_unsigned(text.strip_prefix('+').unwrap_or(text)),
    }
}

fn parse_unsigned(text: &str) -> Option<i64> {
    let suffix_start = text.find(|c: char| !c.is_ascii_digit() && c != '.');
    let (number, suffix) = text.split_at(suffix_start.unwrap_or(text.len()));
    let exponents = parse_suffix(suffix)?;

    // Read `1.5` as 15, and make up for that in the power of ten.
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let decimal_places = i32::try_from(fraction.len()).ok()?;
    let decimal = exponents.decimal.checked_sub(decimal_places)?;

    let scaled = digits.checked_mul(1 << exponents.binary)?;
    let power_of_ten = 10u128.checked_pow(decimal.unsigned_abs())?;
    let value = if decimal < 0 {
        scaled.div_ceil(power_of_ten)
    } else {
        scaled.checked_mul(power_of_ten)?
    };
    i64::try_from(value).ok()
}

fn parse_suffix(suffix: &str) -> Option<Exponents> {
    if let Some(&(_, binary)) = BINARY_SUFFIXES.iter().find(|(name, _)| *name == suffix) {
        return Some(Exponents { binary, decimal: 0 });
    }
    let decimal = match DECIMAL_SUFFIXES.iter().find(|(name, _)| *name == suffix) {
        Some(&(_, decimal)) => decimal,
        None => suffix.strip_prefix(['e', 'E'])?.parse().ok()?,
    };
    Some(Exponents { binary: 0, decimal })
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn quantities_are_read_as_in_kubernetes() {
        let gibibyte = 1 << 30;
        for (text, value) in [
            ("10Gi", 10 * gibibyte),
            (".5Gi", gibibyte / 2),
            ("1.5k", 1500),
            ("1E3", 1000),
        ] {
            assert_eq!(parse(text), Some(value), "{text}");
        }
        assert_eq!(
            ["-1", "1100m", "2E"].map(parse),
            [Some(-1), Some(2), Some(2_000_000_000_000_000_000)]
        );
        for text in [
            "", "Gi", "10GB", "10K", "1.2.3", "1 Gi", "--1", "8Ei", "1e99",
        ] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
