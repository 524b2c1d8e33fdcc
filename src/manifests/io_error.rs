//! Words I/O errors for messages.

use std::io;

/// Returns the error's text as the end of a sentence: in lower case, and without the error number.
pub(crate) fn io_error_text(error: &io::Error) -> String {
    let mut text = error.to_string();
    if let Some(number_start) = text.find(" (os error") {
        text.truncate(number_start);
    }
    if let Some(first_letter) = text.get_mut(..1) {
        first_letter.make_ascii_lowercase();
    }
    text
}
