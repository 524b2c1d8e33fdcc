//! Validates a config, and adds every finding to a `Report`.
//!
//! `report.error` is for what Ignition's validator rejects. `report.strict` is for what that
//! validator accepts, but that would fail on the node or not do what was meant.

mod disks;
mod luks;
mod paths;
mod resources;
mod units;

use std::borrow::Cow;
use std::collections::HashMap;

pub(crate) use self::units::{is_unit_name, template_name};
use super::config::non_empty;
use super::merge::{Keyed, keys};
use super::schema::{Ignition, KernelArguments, Passwd, Proxy};
use super::url::Url;
use super::{Config, list, secret};
use crate::document::{Report, quoted, shown};

/// Linux's limits on a path and on one name in it, in bytes.
const MAX_PATH_LENGTH: usize = 4095;
const MAX_NAME_LENGTH: usize = 255;

/// What kind of config is being validated.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    /// One config, as it was written.
    Written,
    /// The merge of configs that were each valid.
    Merged,
}

pub(super) fn check_config(config: &Config, stage: Stage, report: &mut Report) {
    let schema = &config.schema;
    report.within("ignition", |report| {
        check_settings(&schema.ignition, report)
    });
    resources::check(config, stage, report);
    paths::check(config, report);
    report.field("storage", &schema.storage, |report, storage| {
        disks::check(storage, report);
        luks::check(storage, report);
    });
    report.field("systemd", &schema.systemd, |report, systemd| {
        units::check(systemd, report)
    });
    report.field("passwd", &schema.passwd, |report, passwd| {
        check_accounts(passwd, report)
    });
    report.field(
        "kernelArguments",
        &schema.kernel_arguments,
        |report, arguments| check_kernel_arguments(arguments, report),
    );
}

/// Checks the `ignition` section.
fn check_settings(ignition: &Ignition, report: &mut Report) {
    report.field("config", &ignition.config, |report, references| {
        check_unique_secrets("merge", &references.merge, report);
        if let Some(replacement) = &references.replace
            && non_empty(&replacement.source).is_some()
        {
            let message =
                "Ignition will use the config named here, and ignore everything else in this one";
            report.warn("replace", message, "to add to the config, use `merge`");
        }
    });
    report.field("security", &ignition.security, |report, security| {
        report.field("tls", &security.tls, |report, tls| {
            let certificates = &tls.certificate_authorities;
            check_unique_secrets("certificateAuthorities", certificates, report);
        });
    });
    report.field("proxy", &ignition.proxy, |report, proxy| {
        check_proxy(proxy, report)
    });
}

fn check_proxy(proxy: &Proxy, report: &mut Report) {
    for (key, address) in [
        ("httpProxy", &proxy.http_proxy),
        ("httpsProxy", &proxy.https_proxy),
    ] {
        let Some(address) = address else {
            continue;
        };
        let Some(url) = Url::parse(address).filter(Url::is_http) else {
            let message = format!(
                "a proxy must be an http or https URL, and {} is not",
                shown(address)
            );
            report.error(key, message, "write http://HOST:PORT");
            continue;
        };
        if key == "httpsProxy" && url.scheme == "http" {
            let message = "the proxy for https is reached over plain http";
            report.warn(key, message, "use https if the proxy has it");
        }
    }
    check_unique("noProxy", &proxy.no_proxy, report);
}

fn check_accounts(passwd: &Passwd, report: &mut Report) {
    check_unique("users", &passwd.users, report);
    check_unique("groups", &passwd.groups, report);
    report.each("users", &passwd.users, |report, user| {
        check_account_name(&user.name, report);
        check_password_hash(&user.password_hash, report);
        check_account_field("gecos", &user.gecos, report);
        check_account_field("homeDir", &user.home_dir, report);
        check_account_field("shell", &user.shell, report);
        check_unique("groups", &user.groups, report);
        check_unique_secrets("sshAuthorizedKeys", &user.ssh_authorized_keys, report);
    });
    report.each("groups", &passwd.groups, |report, group| {
        check_account_name(&group.name, report);
        check_password_hash(&group.password_hash, report);
    });
}

/// Ignition passes the name to `useradd` or `groupadd` unchecked. If that fails, so does the boot.
fn check_account_name(name: &str, report: &mut Report) {
    let is_forbidden = |c: char| c.is_whitespace() || c.is_control() || ":,/".contains(c);
    if name.is_empty() || name.starts_with('-') || name.contains(is_forbidden) {
        report.strict(
            "name",
            format!("no account can have {} as its name", shown(name)),
            "use letters, digits, `_`, `.` and `-`",
        );
    }
}

fn check_password_hash(hash: &Option<String>, report: &mut Report) {
    match secret::reference(hash).map(secret::check) {
        Some(Ok(())) => {}
        Some(Err((message, help))) => _ = report.error("passwordHash", message, help),
        None => check_account_field("passwordHash", hash, report),
    }
}

/// The value becomes a column in a file such as `/etc/shadow`, whose lines are split at colons.
fn check_account_field(key: &'static str, value: &Option<String>, report: &mut Report) {
    let value = value.as_deref().unwrap_or_default();
    if value.contains(char::is_control) {
        let message = "an account's field cannot contain a line break or control character";
        let help = "remove it; in YAML, `|` and `>` add a line break, and `|-` does not";
        report.strict(key, message, help);
    } else if value.contains(':') {
        report.strict(
            key,
            "an account's field cannot contain a colon",
            "remove it",
        );
    }
}

/// An argument may appear only once in the two lists together.
fn check_kernel_arguments(arguments: &KernelArguments, report: &mut Report) {
    let mut duplicates = DuplicateFinder::new(KeyVisibility::Secret);
    duplicates.check("shouldExist", &arguments.should_exist, report);
    duplicates.check("shouldNotExist", &arguments.should_not_exist, report);
}

/// Whether a finding may quote an entry's key.
#[derive(Clone, Copy)]
enum KeyVisibility {
    Shown,
    Secret,
}

/// Reports repeated keys in one list, or in several lists that share their keys.
struct DuplicateFinder<'a> {
    visibility: KeyVisibility,
    /// The list and the index where each key first appeared.
    first_seen: HashMap<Cow<'a, str>, (&'static str, usize)>,
}

impl<'a> DuplicateFinder<'a> {
    fn new(visibility: KeyVisibility) -> Self {
        Self {
            visibility,
            first_seen: HashMap::new(),
        }
    }

    fn check<T: Keyed>(
        &mut self,
        field: &'static str,
        entries: &'a Option<Vec<T>>,
        report: &mut Report,
    ) {
        self.first_seen.reserve(list(entries).len());
        for (index, key) in keys(entries).enumerate() {
            let Some(&(first_field, first_index)) = self.first_seen.get(&key) else {
                self.first_seen.insert(key, (field, index));
                continue;
            };
            let subject = match self.visibility {
                KeyVisibility::Shown => quoted(&key),
                KeyVisibility::Secret => "this entry".to_owned(),
            };
            let message = format!("{subject} is given twice");
            let here = report.here.clone();
            let finding = report.error("", message, "keep one of the two");
            finding.path = here.clone().key(field).index(index);
            finding.other = Some(here.key(first_field).index(first_index));
        }
    }
}

fn check_unique<T: Keyed>(field: &'static str, entries: &Option<Vec<T>>, report: &mut Report) {
    DuplicateFinder::new(KeyVisibility::Shown).check(field, entries, report);
}

/// Does what `check_unique` does, without quoting the keys.
fn check_unique_secrets<T: Keyed>(
    field: &'static str,
    entries: &Option<Vec<T>>,
    report: &mut Report,
) {
    DuplicateFinder::new(KeyVisibility::Secret).check(field, entries, report);
}

/// Checks that a path or device is absolute, and that Go's `path.Clean` would not change it.
pub(crate) fn check_clean_path(key: &'static str, path: &str, report: &mut Report) {
    let Some(relative) = path.strip_prefix('/') else {
        let message = format!("{} is not an absolute path", quoted(path));
        report.error(key, message, "start it with `/`");
        return;
    };
    let names = || relative.split('/');
    if !relative.is_empty() && names().any(|name| matches!(name, "" | "." | "..")) {
        let help = "write it without `//`, `.`, `..` or a `/` at the end";
        report.error(key, format!("{} is not a clean path", quoted(path)), help);
    } else if path.contains(char::is_control) {
        let message = format!(
            "{} contains a line break or control character",
            quoted(path)
        );
        let help = "remove it; in YAML, `|` and `>` add a line break";
        report.strict(key, message, help);
    } else if path.len() > MAX_PATH_LENGTH || names().any(|name| name.len() > MAX_NAME_LENGTH) {
        let help = "keep each name within 255 bytes, and all within 4095";
        report.strict(key, "the path is too long for Linux", help);
    }
}
