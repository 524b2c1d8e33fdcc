//! Keeps a trouble that lasts from filling the log.

/// The last thing that was complained of.
#[derive(Default)]
pub(crate) struct WarnOnce(Option<String>);

impl WarnOnce {
    /// Warns unless it is the same as last time. None says that the trouble is over.
    pub fn about(&mut self, trouble: Option<String>) {
        if let Some(trouble) = trouble.as_ref().filter(|_| trouble != self.0) {
            tracing::warn!("{trouble}");
        }
        self.0 = trouble;
    }
}
