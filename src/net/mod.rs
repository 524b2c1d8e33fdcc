//! Sockets, TLS and certificates.

pub(crate) mod address;
pub(crate) mod authority;
mod connection;
pub(crate) mod identity;
pub(crate) mod listener;
pub(crate) mod pem;
pub(crate) mod tls;

/// An I/O error as the end of a sentence, without its number.
pub(crate) fn plain(error: &std::io::Error) -> String {
    let text = error.to_string();
    let mut text = text.split(" (os error").next().unwrap_or_default().to_owned();
    if let Some(first) = text.get_mut(..1) {
        first.make_ascii_lowercase();
    }
    text
}
