//! The fields of spec 2.2.

use crate::document::{Field as F, Schema};
use crate::ignition::schemas::{
    DEVICE, DROPINS, GROUP, MODE, NAME, OVERWRITE, OWNER, OWNING_GROUP, PATH, RAID, TIMEOUTS,
    USER_FIELDS, VERIFICATION,
};

pub(in crate::ignition) const CONFIG: Schema = Schema::Object(&[
    F::object("ignition", IGNITION).required(),
    F::object("storage", STORAGE),
    F::object("systemd", &[F::list("units", &UNIT)]),
    F::object("networkd", &[F::list("units", &Schema::Free)]),
    F::object(
        "passwd",
        &[
            F::list("users", &Schema::Object(&USER)),
            F::list("groups", &GROUP),
        ],
    ),
]);

const IGNITION: &[F] = &[
    F::text("version").required(),
    F::object(
        "config",
        &[F::list("append", &REFERENCE), F::new("replace", REFERENCE)],
    ),
    TIMEOUTS,
    F::object(
        "security",
        &[F::object(
            "tls",
            &[F::list("certificateAuthorities", &REFERENCE)],
        )],
    ),
];

const REFERENCE: Schema = Schema::Object(&[F::text("source"), VERIFICATION]);

const STORAGE: &[F] = &[
    F::list("files", &FILE),
    F::list(
        "directories",
        &Schema::Object(&[FILESYSTEM, PATH, OVERWRITE, OWNER, OWNING_GROUP, MODE]),
    ),
    F::list("links", &LINK),
    F::list(
        "disks",
        &Schema::Object(&[
            DEVICE,
            F::boolean("wipeTable"),
            F::list("partitions", &Schema::Free),
        ]),
    ),
    F::list("raid", &RAID),
    F::list("filesystems", &Schema::Free),
];

const FILESYSTEM: F = F::text("filesystem");

const FILE: Schema = Schema::Object(&[
    FILESYSTEM,
    PATH,
    OVERWRITE,
    OWNER,
    OWNING_GROUP,
    MODE,
    F::boolean("append"),
    F::object(
        "contents",
        &[F::text("source"), F::text("compression"), VERIFICATION],
    ),
]);

const LINK: Schema = Schema::Object(&[
    FILESYSTEM,
    PATH,
    OVERWRITE,
    OWNER,
    OWNING_GROUP,
    F::text("target"),
    F::boolean("hard"),
]);

const UNIT: Schema = Schema::Object(&[
    NAME,
    F::boolean("enable"),
    F::boolean("enabled"),
    F::boolean("mask"),
    F::text("contents"),
    DROPINS,
]);

const USER: [F; USER_FIELDS.len()] = {
    let mut fields = USER_FIELDS;
    fields[fields.len() - 1] = F::new("create", Schema::Free);
    fields
};
