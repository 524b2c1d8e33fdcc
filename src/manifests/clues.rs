//! Guesses from its raw text what a file with an error was meant to contain.
//!
//! Callers use the guesses to decide which pools and Hosts the error may affect. A file that has
//! no error keeps no text, so it mentions nothing.

use super::file::ParsedFile;
use crate::api::HOST;

impl ParsedFile {
    /// Whether the file has an error, and has this name as a whole word.
    pub fn mentions(&self, name: &str) -> bool {
        let is_separator = |c: char| !c.is_alphanumeric() && !"-._".contains(c);
        self.invalid_text
            .split(is_separator)
            .any(|word| word == name)
    }

    /// Whether the file has an error and may contain a PoolPolicy, even with a misspelt kind or group.
    pub fn may_contain_policy(&self) -> bool {
        let text = self.invalid_text.to_lowercase();
        if text.contains("poolpolic") {
            return true;
        }
        text.contains("pilotlight.dev/v1") && !self.has_only_hosts()
    }

    /// Whether the file has an error and every manifest in it seems to be a Host. No pool needs to
    /// wait for such a file.
    pub fn has_only_hosts(&self) -> bool {
        let text = self.invalid_text.replace([' ', '"', '\''], "");
        let host_count = text
            .split("kind:Host")
            .skip(1)
            .filter(|rest| !rest.starts_with(char::is_alphabetic))
            .count();
        host_count > 0
            && text.matches("apiVersion:").count() == host_count
            && text.matches("kind:").count() == host_count
    }

    /// Returns, in lower case, the words that may be names or identifiers of Hosts that could not
    /// be read. They come from the file's invalid Hosts, and from the whole file if it has an
    /// error and may contain Hosts.
    pub fn words_about_hosts(&self) -> impl Iterator<Item = String> {
        let may_contain_hosts =
            self.invalid_text.contains("pilotlight") || self.mentions(HOST.name);
        let file_text = if may_contain_hosts {
            self.invalid_text.as_str()
        } else {
            ""
        };
        lower_case_words(file_text).chain(lower_case_words(&self.invalid_hosts_text))
    }
}

/// Splits text into words. A colon inside a word is kept, as in a MAC address.
fn lower_case_words(text: &str) -> impl Iterator<Item = String> {
    let is_separator = |c: char| !c.is_alphanumeric() && !"-._:".contains(c);
    text.split(is_separator)
        .map(|word| word.trim_matches(':').to_lowercase())
}
