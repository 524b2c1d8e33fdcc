//! Everything that Ignition's validator checks, and what it passes only to fail on the machine.

mod disks;
mod luks;
mod nodes;
mod resources;
mod units;

use std::collections::HashMap;

pub(crate) use self::units::{is_unit_name, template_of};
use super::config::filled;
use super::merge::{Keyed, keys};
use super::schema::{Ignition, Passwd};
use super::url::Url;
use super::{Config, list};
use crate::document::{Report, quoted};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    /// One config, as it was written.
    Written,
    /// The merge of configs that were each valid.
    Merged,
}

pub(super) fn config(config: &Config, stage: Stage, report: &mut Report) {
    report.within("ignition", |report| {
        settings(&config.schema.ignition, report)
    });
    resources::check(config, stage, report);
    nodes::check(config, report);
    report.field("storage", &config.schema.storage, |report, storage| {
        disks::check(storage, report);
        luks::check(storage, report);
    });
    report.field("systemd", &config.schema.systemd, |report, systemd| {
        units::check(systemd, report)
    });
    report.field("passwd", &config.schema.passwd, |report, passwd| {
        accounts(passwd, report)
    });
    report.field(
        "kernelArguments",
        &config.schema.kernel_arguments,
        |report, arguments| {
            let mut seen = Seen::default();
            seen.add("shouldExist", &arguments.should_exist, Keys::Secret, report);
            seen.add(
                "shouldNotExist",
                &arguments.should_not_exist,
                Keys::Secret,
                report,
            );
        },
    );
}

fn settings(ignition: &Ignition, report: &mut Report) {
    report.field("config", &ignition.config, |report, references| {
        Seen::default().add("merge", &references.merge, Keys::Secret, report);
        if references
            .replace
            .as_ref()
            .is_some_and(|other| filled(&other.source).is_some())
        {
            let message = "Ignition will use the config named here, and drop all else in this one";
            report.warn("replace", message, "to add to the config, use `merge`");
        }
    });
    report.field("security", &ignition.security, |report, security| {
        report.field("tls", &security.tls, |report, tls| {
            Seen::default().add(
                "certificateAuthorities",
                &tls.certificate_authorities,
                Keys::Secret,
                report,
            );
        });
    });
    report.field("proxy", &ignition.proxy, |report, proxy| {
        for (key, address) in [
            ("httpProxy", &proxy.http_proxy),
            ("httpsProxy", &proxy.https_proxy),
        ] {
            match address
                .as_deref()
                .map(|address| Url::parse(address).filter(Url::is_http))
            {
                Some(None) => {
                    _ = report.error(
                        key,
                        "a proxy must be an http or https URL",
                        "write http://HOST:PORT",
                    )
                }
                Some(Some(url)) if key == "httpsProxy" && url.scheme == "http" => {
                    report.warn(
                        key,
                        "the proxy for https is reached over plain http",
                        "use https if the proxy has it",
                    );
                }
                _ => {}
            }
        }
        unique("noProxy", &proxy.no_proxy, report);
    });
}

fn accounts(passwd: &Passwd, report: &mut Report) {
    unique("users", &passwd.users, report);
    unique("groups", &passwd.groups, report);
    report.each("users", &passwd.users, |report, user| {
        account_name(&user.name, report);
        unique("groups", &user.groups, report);
        Seen::default().add(
            "sshAuthorizedKeys",
            &user.ssh_authorized_keys,
            Keys::Secret,
            report,
        );
    });
    report.each("groups", &passwd.groups, |report, group| {
        account_name(&group.name, report)
    });
}

/// Ignition hands the name to `useradd` or `groupadd` unchecked, and the boot ends there.
fn account_name(name: &str, report: &mut Report) {
    let is_unfit = |c: char| c.is_whitespace() || c.is_control() || ":,/".contains(c);
    if name.is_empty() || name.starts_with('-') || name.contains(is_unfit) {
        report.strict(
            "name",
            "no account can have this name",
            "use letters, digits, `_`, `.` and `-`",
        );
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Keys {
    Shown,
    Secret,
}

/// The keys of one list, or of several that share them, and where each was first met.
#[derive(Default)]
struct Seen<'a>(HashMap<std::borrow::Cow<'a, str>, (&'static str, usize)>);

impl<'a> Seen<'a> {
    fn add<T: Keyed>(
        &mut self,
        name: &'static str,
        entries: &'a Option<Vec<T>>,
        shown: Keys,
        report: &mut Report,
    ) {
        self.0.reserve(list(entries).len());
        for (index, key) in keys(entries).enumerate() {
            let Some(&(first_name, first_index)) = self.0.get(&key) else {
                self.0.insert(key, (name, index));
                continue;
            };
            let what = if shown == Keys::Shown {
                quoted(&key)
            } else {
                "this entry".to_owned()
            };
            let here = report.here.clone();
            let finding = report.error("", format!("{what} is given twice"), "keep one of the two");
            finding.path = here.clone().key(name).index(index);
            finding.other = Some(here.key(first_name).index(first_index));
        }
    }
}

fn unique<T: Keyed>(name: &'static str, entries: &Option<Vec<T>>, report: &mut Report) {
    Seen::default().add(name, entries, Keys::Shown, report);
}

/// A path or a device: absolute, and as Go's `path.Clean` would leave it.
pub(crate) fn clean_path(key: &'static str, path: &str, report: &mut Report) {
    let Some(relative) = path.strip_prefix('/') else {
        report.error(
            key,
            format!("{} is not an absolute path", quoted(path)),
            "start it with `/`",
        );
        return;
    };
    if !relative.is_empty()
        && relative
            .split('/')
            .any(|part| matches!(part, "" | "." | ".."))
    {
        let help = "write it without `//`, `.`, `..` or a `/` at the end";
        report.error(key, format!("{} is not a clean path", quoted(path)), help);
    } else if path.contains(char::is_control) {
        let help = "remove it; in YAML, `|` and `>` add a line end";
        report.strict(
            key,
            format!("{} holds a line end or control character", quoted(path)),
            help,
        );
    } else if path.len() > 4095 || relative.split('/').any(|part| part.len() > 255) {
        report.strict(
            key,
            "the path is too long for Linux",
            "keep each name within 255 bytes, and all within 4095",
        );
    }
}
