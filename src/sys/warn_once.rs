//! Keeps a lasting problem from filling the log.
//!
//! A loop calls `warn` each time it fails and `clear` each time it succeeds. A message is logged
//! only if it differs from the last one, so a problem that ends and comes back is logged again.

use std::collections::HashMap;
use std::fmt::Display;

/// Remembers the last warning about one subject.
#[derive(Default)]
pub(crate) struct WarnOnce {
    last: Option<String>,
}

impl WarnOnce {
    /// Logs `message` as a warning, unless it is the same as the last one.
    pub fn warn(&mut self, message: impl Display) {
        let message = message.to_string();
        if self.record(&message) {
            tracing::warn!("{message}");
        }
    }

    /// Forgets the last warning, because the problem is over.
    pub fn clear(&mut self) {
        self.last = None;
    }

    /// Warns of the error in `result`, with its causes, or clears the warning if there is none.
    pub fn warn_or_clear<T, E: Display>(&mut self, result: &Result<T, E>) {
        match result {
            Ok(_) => self.clear(),
            Err(error) => self.warn(format_args!("{error:#}")),
        }
    }

    /// Remembers `message` without logging it. Returns true if it differs from the last one.
    ///
    /// This is for a caller that reports in another way, such as with an event.
    pub fn record(&mut self, message: &str) -> bool {
        let is_new = self.last.as_deref() != Some(message);
        if is_new {
            self.last = Some(message.to_owned());
        }
        is_new
    }
}

/// Remembers the last warning about each of many subjects.
#[derive(Default)]
pub(crate) struct KeyedWarnOnce {
    reasons: HashMap<String, String>,
}

impl KeyedWarnOnce {
    /// Logs "SUBJECT: REASON" as a warning, unless the subject's last reason was the same.
    pub fn warn(&mut self, subject: &str, reason: impl Display) {
        let reason = reason.to_string();
        if self.reason(subject) != Some(reason.as_str()) {
            tracing::warn!("{subject}: {reason}");
            self.reasons.insert(subject.to_owned(), reason);
        }
    }

    /// Forgets the warning about `subject`, because its problem is over.
    pub fn clear(&mut self, subject: &str) {
        self.reasons.remove(subject);
    }

    /// The last reason given for `subject`, unless it has been cleared.
    pub fn reason(&self, subject: &str) -> Option<&str> {
        self.reasons.get(subject).map(String::as_str)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_new_again_after_another_message_or_a_clear() {
        let mut warning = WarnOnce::default();
        assert!(warning.record("a"));
        assert!(!warning.record("a"));
        assert!(warning.record("b"));
        assert!(warning.record("a"));
        warning.clear();
        assert!(warning.record("a"));
    }
}
