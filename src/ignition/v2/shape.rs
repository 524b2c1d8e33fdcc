//! The fields of spec 2.2.

use crate::document::{Field as F, Shape};
use crate::ignition::schemas::{
    DEVICE, DROPINS, GROUP, MODE, NAME, OVERWRITE, OWNER, OWNING_GROUP, PATH, RAID, TIMEOUTS,
    USER_FIELDS, VERIFICATION,
};

pub(in crate::ignition) const CONFIG: Shape = Shape::Object(&[
    F::object("ignition", IGNITION).required(),
    F::object("storage", STORAGE),
    F::object("systemd", &[F::list("units", &UNIT)]),
    F::object("networkd", &[F::list("units", &Shape::Free)]),
    F::object(
        "passwd",
        &[
            F::list("users", &Shape::Object(&USER)),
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

const REFERENCE: Shape = Shape::Object(&[F::text("source"), VERIFICATION]);

const STORAGE: &[F] = &[
    F::list("files", &FILE),
    F::list(
        "directories",
        &Shape::Object(&[FILESYSTEM, PATH, OVERWRITE, OWNER, OWNING_GROUP, MODE]),
    ),
    F::list("links", &LINK),
    F::list(
        "disks",
        &Shape::Object(&[
            DEVICE,
            F::boolean("wipeTable"),
            F::list("partitions", &Shape::Free),
        ]),
    ),
    F::list("raid", &RAID),
    F::list("filesystems", &Shape::Free),
];

const FILESYSTEM: F = F::text("filesystem");

const FILE: Shape = Shape::Object(&[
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

const LINK: Shape = Shape::Object(&[
    FILESYSTEM,
    PATH,
    OVERWRITE,
    OWNER,
    OWNING_GROUP,
    F::text("target"),
    F::boolean("hard"),
]);

const UNIT: Shape = Shape::Object(&[
    NAME,
    F::boolean("enable"),
    F::boolean("enabled"),
    F::boolean("mask"),
    F::text("contents"),
    DROPINS,
]);

const USER: [F; USER_FIELDS.len()] = {
    let mut fields = USER_FIELDS;
    fields[fields.len() - 1] = F::new("create", Shape::Free);
    fields
};
