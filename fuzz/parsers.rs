//! Feeds the parser that `PARSER` names.

#![no_main]

use std::sync::LazyLock;

static PARSER: LazyLock<fn(&[u8])> = LazyLock::new(|| {
    let name = std::env::var("PARSER").unwrap_or_default();
    pilotlight::fuzz::PARSERS
        .iter()
        .find(|(its, _)| *its == name)
        .expect("PARSER names no parser")
        .1
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| PARSER(bytes));
