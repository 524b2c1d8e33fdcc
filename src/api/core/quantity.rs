//! Kubernetes quantities, such as `10Gi`, `1.5G` and `1e6`.

/// The value, rounded away from zero as Kubernetes does. None if it is no quantity, or does not fit.
pub(crate) fn parse(text: &str) -> Option<i64> {
    let (sign, text) = text
        .strip_prefix('-')
        .map_or((1, text.strip_prefix('+').unwrap_or(text)), |rest| {
            (-1, rest)
        });
    let (number, suffix) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(text.len()),
    );
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let position = |suffixes: &[&str]| {
        suffixes
            .iter()
            .zip(0u8..)
            .find(|(each, _)| **each == suffix)
            .map(|(_, at)| at)
    };
    let (twos, tens) = if let Some(step) = position(&["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
        (10 * step, 0)
    } else if let Some(step) = position(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
        (0, 3 * i32::from(step) - 9)
    } else {
        (0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?)
    };
    let tens = tens.checked_sub(i32::try_from(fraction.len()).ok()?)?;
    let scaled = digits.checked_mul(1 << twos)?;
    let power = 10u128.checked_pow(tens.unsigned_abs())?;
    let magnitude = if tens < 0 {
        scaled.div_ceil(power)
    } else {
        scaled.checked_mul(power)?
    };
    Some(sign * i64::try_from(magnitude).ok()?)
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
