//! The fields of spec 3, each with the version that added it.

use crate::document::{Field as F, Schema};

pub(crate) const CONFIG: Schema = Schema::Object(&[
    F::object("ignition", IGNITION).required(),
    F::object("storage", STORAGE),
    F::object("systemd", &[F::list("units", &UNIT)]),
    F::object(
        "passwd",
        &[F::list("users", &USER), F::list("groups", &GROUP)],
    ),
    F::object(
        "kernelArguments",
        &[F::texts("shouldExist"), F::texts("shouldNotExist")],
    )
    .since("3.3.0"),
]);

const IGNITION: &[F] = &[
    F::text("version").required(),
    F::object(
        "config",
        &[F::list("merge", &REFERENCE), F::new("replace", REFERENCE)],
    ),
    TIMEOUTS,
    F::object(
        "security",
        &[F::object(
            "tls",
            &[F::list("certificateAuthorities", &REFERENCE)],
        )],
    ),
    F::object(
        "proxy",
        &[
            F::text("httpProxy"),
            F::text("httpsProxy"),
            F::texts("noProxy"),
        ],
    )
    .since("3.1.0"),
];

pub(super) const TIMEOUTS: F = F::object(
    "timeouts",
    &[F::integer("httpResponseHeaders"), F::integer("httpTotal")],
);
pub(super) const VERIFICATION: F = F::object("verification", &[F::text("hash")]);
const HEADERS: F = F::list(
    "httpHeaders",
    &Schema::Object(&[F::text("name").required(), F::text("value")]),
)
.since("3.1.0");
const REFERENCE: Schema = Schema::Object(&[
    F::text("source"),
    F::text("compression").since("3.1.0"),
    HEADERS,
    VERIFICATION,
]);
const CONTENTS: Schema = Schema::Object(&[
    F::text("source"),
    F::text("compression"),
    HEADERS,
    VERIFICATION,
]);

const STORAGE: &[F] = &[
    F::list("files", &FILE),
    F::list(
        "directories",
        &Schema::Object(&[PATH, OVERWRITE, OWNER, OWNING_GROUP, MODE]),
    ),
    F::list(
        "links",
        &Schema::Object(&[
            PATH,
            OVERWRITE,
            OWNER,
            OWNING_GROUP,
            F::text("target"),
            F::boolean("hard"),
        ]),
    ),
    F::list("disks", &DISK),
    F::list("raid", &RAID),
    F::list("filesystems", &FILESYSTEM),
    F::list("luks", &LUKS).since("3.2.0"),
];

pub(super) const NAME: F = F::text("name").required();
pub(super) const DEVICE: F = F::text("device").required();
pub(super) const PATH: F = F::text("path").required();
pub(super) const OVERWRITE: F = F::boolean("overwrite");
pub(super) const OWNER: F = F::object("user", &[F::integer("id"), F::text("name")]);
pub(super) const OWNING_GROUP: F = F::object("group", &[F::integer("id"), F::text("name")]);
pub(super) const MODE: F = F::new("mode", Schema::Mode);

const FILE: Schema = Schema::Object(&[
    PATH,
    OVERWRITE,
    OWNER,
    OWNING_GROUP,
    MODE,
    F::new("contents", CONTENTS),
    F::list("append", &CONTENTS),
]);

const DISK: Schema = Schema::Object(&[
    DEVICE,
    F::boolean("wipeTable"),
    F::list("partitions", &PARTITION),
]);

const PARTITION: Schema = Schema::Object(&[
    F::text("label"),
    F::integer("number"),
    F::integer("sizeMiB"),
    F::integer("startMiB"),
    F::text("typeGuid"),
    F::text("guid"),
    F::boolean("wipePartitionEntry"),
    F::boolean("shouldExist"),
    F::boolean("resize").since("3.2.0"),
]);

pub(super) const RAID: Schema = Schema::Object(&[
    NAME,
    F::text("level"),
    F::texts("devices"),
    F::integer("spares"),
    F::texts("options"),
]);

const FILESYSTEM: Schema = Schema::Object(&[
    DEVICE,
    F::text("format"),
    F::text("path"),
    F::text("label"),
    F::text("uuid"),
    F::boolean("wipeFilesystem"),
    F::texts("options"),
    F::texts("mountOptions").since("3.1.0"),
]);

const LUKS: Schema = Schema::Object(&[
    NAME,
    F::text("device"),
    F::new("keyFile", CONTENTS),
    F::text("label"),
    F::text("uuid"),
    F::texts("options"),
    F::texts("openOptions").since("3.4.0"),
    F::boolean("wipeVolume"),
    F::boolean("discard").since("3.4.0"),
    F::object("cex", &[F::boolean("enabled")]).since("3.5.0"),
    F::object("clevis", CLEVIS),
]);

const CLEVIS: &[F] = &[
    F::boolean("tpm2"),
    F::integer("threshold"),
    F::list(
        "tang",
        &Schema::Object(&[
            F::text("url"),
            F::text("thumbprint"),
            F::text("advertisement").since("3.4.0"),
        ]),
    ),
    F::object(
        "custom",
        &[
            F::text("pin"),
            F::text("config"),
            F::boolean("needsNetwork"),
        ],
    ),
];

pub(super) const DROPINS: F = F::list("dropins", &Schema::Object(&[NAME, F::text("contents")]));
const UNIT: Schema = Schema::Object(&[
    NAME,
    F::boolean("enabled"),
    F::boolean("mask"),
    F::text("contents"),
    DROPINS,
]);

/// Spec 2.2 has the same fields but the last.
pub(super) const USER_FIELDS: [F; 14] = [
    NAME,
    F::text("passwordHash"),
    F::texts("sshAuthorizedKeys"),
    F::integer("uid"),
    F::text("gecos"),
    F::text("homeDir"),
    F::boolean("noCreateHome"),
    F::text("primaryGroup"),
    F::texts("groups"),
    F::boolean("noUserGroup"),
    F::boolean("noLogInit"),
    F::text("shell"),
    F::boolean("system"),
    F::boolean("shouldExist").since("3.2.0"),
];
const USER: Schema = Schema::Object(&USER_FIELDS);

pub(super) const GROUP: Schema = Schema::Object(&[
    NAME,
    F::integer("gid"),
    F::text("passwordHash"),
    F::boolean("system"),
    F::boolean("shouldExist").since("3.2.0"),
]);
