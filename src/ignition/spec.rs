//! The versions of the Ignition specification that are read and written.

use std::fmt;
use std::str::FromStr;

/// A stable version of the Ignition specification. Older ones compare as less.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Spec {
    /// 2.2.0, of Ignition 0.22 to 0.35.
    V2_2,
    /// 3.0.0, from Ignition 2.0.
    V3_0,
    /// 3.1.0, from Ignition 2.3.
    V3_1,
    /// 3.2.0, from Ignition 2.7.
    V3_2,
    /// 3.3.0, from Ignition 2.11.
    V3_3,
    /// 3.4.0, from Ignition 2.15.
    V3_4,
    /// 3.5.0, from Ignition 2.20.
    V3_5,
    /// 3.6.0, from Ignition 2.26.
    V3_6,
}

impl Spec {
    /// Every spec, oldest first.
    pub const ALL: &'static [Self] = &[
        Self::V2_2,
        Self::V3_0,
        Self::V3_1,
        Self::V3_2,
        Self::V3_3,
        Self::V3_4,
        Self::V3_5,
        Self::V3_6,
    ];

    pub(crate) const NEWEST: Self = Self::V3_6;

    /// The version as a config spells it, such as `3.2.0`.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::V2_2 => "2.2.0",
            Self::V3_0 => "3.0.0",
            Self::V3_1 => "3.1.0",
            Self::V3_2 => "3.2.0",
            Self::V3_3 => "3.3.0",
            Self::V3_4 => "3.4.0",
            Self::V3_5 => "3.5.0",
            Self::V3_6 => "3.6.0",
        }
    }

    /// Whether every Ignition that reads this spec can unpack a gzipped `data:` URL.
    ///
    /// Before 2.3, Ignition passes such a URL in validation and then fails to fetch it.
    pub(crate) fn unpacks_inline_gzip(self) -> bool {
        self >= Self::V3_1
    }
}

impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// The text names no [`Spec`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the specs are 2.2.0 and 3.0.0 to {}", Spec::NEWEST)]
#[non_exhaustive]
pub struct UnknownSpec;

impl FromStr for Spec {
    type Err = UnknownSpec;

    /// Parses `3.2.0` or `3.2`.
    fn from_str(text: &str) -> Result<Self, UnknownSpec> {
        let is_named = |spec: &Self| matches!(spec.as_str().strip_prefix(text), Some("" | ".0"));
        Self::ALL.iter().copied().find(is_named).ok_or(UnknownSpec)
    }
}
