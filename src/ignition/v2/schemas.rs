//! The schema of spec 2.2. The parts that `upgrade` refuses anyway are `Schema::Free`.

use crate::document::{Field, Schema};
use crate::ignition::schemas::{
    DEVICE, DROPINS, GROUP, MODE, NAME, OVERWRITE, OWNER, OWNING_GROUP, PATH, RAID, TIMEOUTS,
    USER_FIELDS, VERIFICATION,
};

pub(in crate::ignition) const CONFIG: Schema = Schema::Object(&[
    Field::object("ignition", IGNITION).required(),
    Field::object("storage", STORAGE),
    Field::object("systemd", &[Field::list("units", &UNIT)]),
    Field::object("networkd", &[Field::list("units", &Schema::Free)]),
    Field::object(
        "passwd",
        &[
            Field::list("users", &Schema::Object(&USER)),
            Field::list("groups", &GROUP),
        ],
    ),
]);

const IGNITION: &[Field] = &[
    Field::text("version").required(),
    Field::object(
        "config",
        &[
            Field::list("append", &REFERENCE),
            Field::new("replace", REFERENCE),
        ],
    ),
    TIMEOUTS,
    Field::object(
        "security",
        &[Field::object(
            "tls",
            &[Field::list("certificateAuthorities", &REFERENCE)],
        )],
    ),
];

const REFERENCE: Schema = Schema::Object(&[Field::text("source"), VERIFICATION]);

const STORAGE: &[Field] = &[
    Field::list("files", &FILE),
    Field::list(
        "directories",
        &Schema::Object(&[FILESYSTEM, PATH, OVERWRITE, OWNER, OWNING_GROUP, MODE]),
    ),
    Field::list("links", &LINK),
    Field::list(
        "disks",
        &Schema::Object(&[
            DEVICE,
            Field::boolean("wipeTable"),
            Field::list("partitions", &Schema::Free),
        ]),
    ),
    Field::list("raid", &RAID),
    Field::list("filesystems", &Schema::Free),
];

const FILESYSTEM: Field = Field::text("filesystem");

const FILE: Schema = Schema::Object(&[
    FILESYSTEM,
    PATH,
    OVERWRITE,
    OWNER,
    OWNING_GROUP,
    MODE,
    Field::boolean("append"),
    Field::object(
        "contents",
        &[
            Field::text("source"),
            Field::text("compression"),
            VERIFICATION,
        ],
    ),
]);

const LINK: Schema = Schema::Object(&[
    FILESYSTEM,
    PATH,
    OVERWRITE,
    OWNER,
    OWNING_GROUP,
    Field::text("target"),
    Field::boolean("hard"),
]);

const UNIT: Schema = Schema::Object(&[
    NAME,
    Field::boolean("enable"),
    Field::boolean("enabled"),
    Field::boolean("mask"),
    Field::text("contents"),
    DROPINS,
]);

/// A user has the fields of spec 3, with `create` in place of `shouldExist`.
const USER: [Field; USER_FIELDS.len()] = {
    let mut fields = USER_FIELDS;
    fields[fields.len() - 1] = Field::new("create", Schema::Free);
    fields
};
