//! Finds the version of the kubelet that a config downloads, and holds it against Kubernetes'
//! version skew policy.

use std::fmt;

use crate::ignition::inline;
use crate::ignition::schema::File;
use crate::model::{Content, base};

/// How many minor versions a kubelet may be behind the API server.
const MAX_MINORS_BEHIND: u32 = 3;

/// A release of Kubernetes 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct KubernetesVersion {
    minor: u32,
    patch: u32,
}

impl fmt::Display for KubernetesVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v1.{}.{}", self.minor, self.patch)
    }
}

impl KubernetesVersion {
    /// Returns the last `v1.MINOR.PATCH` in a text, such as a URL.
    pub fn find(text: &str) -> Option<Self> {
        text.rmatch_indices("v1.").find_map(|(start, prefix)| {
            let (minor, rest) = text[start + prefix.len()..].split_once('.')?;
            let patch = rest.split(|c: char| !c.is_ascii_digit()).next()?;
            Some(Self {
                minor: minor.parse().ok()?,
                patch: patch.parse().ok()?,
            })
        })
    }

    /// Returns the version of the kubelet that the content downloads, if its URL shows one.
    pub fn of_kubelet(content: &Content) -> Option<Self> {
        content.ignition.files().iter().find_map(kubelet_version)
    }

    /// Says why a kubelet of this version must not run against the API server, if it must not.
    pub fn skew_error(self, api_server: Option<Self>) -> Option<String> {
        let Some(api_server) = api_server else {
            return Some(format!(
                "the kubelet {self} cannot be checked, since the API server's version is not known"
            ));
        };
        let problem = if self.minor > api_server.minor {
            "is newer than"
        } else if api_server.minor - self.minor > MAX_MINORS_BEHIND {
            "is more than three minor versions behind"
        } else {
            return None;
        };
        Some(format!(
            "the kubelet {self} {problem} the API server's {api_server}, which Kubernetes' \
             version skew policy forbids"
        ))
    }
}

/// Reads the version from a file that is the kubelet, names its URL, or is a system extension with it.
fn kubelet_version(file: &File) -> Option<KubernetesVersion> {
    let contents = file.contents.as_ref()?;
    if file.path == base::KUBELET_SOURCE {
        return KubernetesVersion::find(&String::from_utf8(inline::contents(contents)?).ok()?);
    }
    let name = file.path.rsplit('/').next()?;
    let is_extension = name.starts_with("kubernetes") && name.ends_with(".raw");
    let url = contents.source.as_deref()?;
    if (name != "kubelet" && !is_extension) || url.starts_with("data:") {
        return None;
    }
    KubernetesVersion::find(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kubelet_may_be_three_minor_versions_older_than_the_api_server_and_none_newer() {
        let api_server = KubernetesVersion::find("v1.34.3+k3s1");
        for (minor, is_allowed) in [(30, false), (31, true), (34, true), (35, false)] {
            let url = format!("https://example.com/v1.2.3/release/v1.{minor}.9/amd64/kubelet");
            let kubelet = KubernetesVersion::find(&url).unwrap();
            assert_eq!(kubelet.to_string(), format!("v1.{minor}.9"));
            assert_eq!(kubelet.skew_error(api_server).is_none(), is_allowed);
        }
        assert_eq!(
            KubernetesVersion::find("https://example.com/v1./kubelet"),
            None
        );
    }
}
