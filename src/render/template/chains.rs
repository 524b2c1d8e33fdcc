//! Refuses the chains that would overflow minijinja's stack.
//!
//! minijinja limits how deep brackets and blocks nest. But it also recurses once for each operator
//! of `a + b + c`, for each `elif`, and for each level of a value, and sets no limit there.

// `docs/reference.md` states these limits.
const MAX_OPERATORS: usize = 500;
const MAX_ELIFS: usize = 200;
/// Each operator of a tag that assigns a name may wrap an earlier value in one more level.
const MAX_OPERATORS_IN_ASSIGNMENTS: usize = 500;

const ASSIGNING_TAGS: [&str; 3] = ["set", "with", "for"];
const OPERATOR_SIGNS: &str = "+-*/%~|.([{<>=";
const OPERATOR_WORDS: [&str; 6] = ["and", "or", "not", "if", "is", "in"];

/// The error is the line of the tag that goes past a limit, and a message.
pub(super) fn check(template: &str) -> Result<(), (usize, String)> {
    // For each `if` that is open, the number of its `elif`s.
    let mut open_ifs: Vec<usize> = Vec::new();
    let mut operators_in_assignments = 0;
    let mut rest = template;
    while let Some(start) = rest.find('{') {
        let offset = template.len() - rest.len() + start;
        let line = || template[..offset].matches('\n').count() + 1;
        rest = &rest[start + 1..];
        let end = match rest.as_bytes().first() {
            Some(b'{') => "}}",
            Some(b'%') => "%}",
            Some(b'#') => {
                rest = rest[1..].split_once("#}").unwrap_or_default().1;
                continue;
            }
            _ => continue,
        };
        let (code, after) = read_tag(&rest[1..], end);
        rest = after;
        let signs = code.matches(|c| OPERATOR_SIGNS.contains(c));
        let operator_words = words(&code).filter(|word| OPERATOR_WORDS.contains(word));
        let operators = signs.count() + operator_words.count();
        if operators > MAX_OPERATORS {
            let message = format!("a tag has more than {MAX_OPERATORS} operators");
            return Err((line(), message));
        }
        if end != "%}" {
            continue;
        }
        let tag = words(&code).next();
        if tag.is_some_and(|tag| ASSIGNING_TAGS.contains(&tag)) {
            operators_in_assignments += operators;
        }
        if operators_in_assignments > MAX_OPERATORS_IN_ASSIGNMENTS {
            let message = format!(
                "the `set`, `with` and `for` tags have more than {MAX_OPERATORS_IN_ASSIGNMENTS} \
                 operators in all"
            );
            return Err((line(), message));
        }
        match tag {
            Some("for") if is_recursive_loop(&code) => {
                return Err((line(), "a loop may not be `recursive`".to_owned()));
            }
            Some("raw") => rest = after_raw_block(rest),
            Some("if") => open_ifs.push(0),
            Some("endif") => _ = open_ifs.pop(),
            Some("elif") => {
                if let Some(count) = open_ifs.last_mut() {
                    *count += 1;
                }
                if open_ifs.iter().sum::<usize>() > MAX_ELIFS {
                    let message = format!("more than {MAX_ELIFS} `elif`s follow one another");
                    return Err((line(), message));
                }
            }
            _ => {}
        }
    }
    Ok(())
}

/// The keyword comes last, and `vars.recursive` or `in recursive` is a name.
fn is_recursive_loop(code: &str) -> bool {
    let code = code.trim_end_matches(|c: char| c.is_whitespace() || c == '-' || c == '+');
    let Some(before) = code.strip_suffix("recursive") else {
        return false;
    };
    let is_own_word = !before.ends_with(|c: char| c.is_alphanumeric() || c == '_' || c == '.');
    let previous_word = before.split_whitespace().next_back().unwrap_or_default();
    is_own_word && !OPERATOR_WORDS.contains(&previous_word)
}

fn words(code: &str) -> impl Iterator<Item = &str> {
    let pieces = code.split(|c: char| !c.is_alphabetic() && c != '_');
    pieces.filter(|word| !word.is_empty())
}

/// Returns a tag's code without its strings, and the text after the tag.
fn read_tag<'a>(text: &'a str, end: &str) -> (String, &'a str) {
    let mut code = String::new();
    let mut quote = None;
    let mut open_braces = 0_usize;
    let mut characters = text.char_indices();
    while let Some((index, character)) = characters.next() {
        match (quote, character) {
            (Some(_), '\\') => _ = characters.next(),
            (Some(opening), _) if character == opening => quote = None,
            (Some(_), _) => {}
            (None, '\'' | '"') => {
                quote = Some(character);
                code.push(' ');
            }
            (None, _) if open_braces == 0 && text[index..].starts_with(end) => {
                return (code, &text[index + end.len()..]);
            }
            (None, _) => {
                match character {
                    '{' => open_braces += 1,
                    '}' => open_braces = open_braces.saturating_sub(1),
                    _ => {}
                }
                code.push(character);
            }
        }
    }
    (code, "")
}

fn after_raw_block(mut text: &str) -> &str {
    let is_padding = |c: char| c.is_whitespace() || c == '-' || c == '+';
    while let Some((_, after)) = text.split_once("{%") {
        text = after;
        if let Some(after) = text.trim_start_matches(is_padding).strip_prefix("endraw")
            && let Some(after) = after.trim_start_matches(is_padding).strip_prefix("%}")
        {
            return after;
        }
    }
    ""
}
