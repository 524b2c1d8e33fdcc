//! Finds the programs that the demo runs, and says how to install those that are missing.

use std::env;
use std::path::{PathBuf, absolute};

use anyhow::{Result, bail};
use rustix::fs::{Access, access};

pub(super) struct Programs {
    pub qemu: PathBuf,
    pub ssh_keygen: PathBuf,
}

/// A program, and the packages that have it.
struct Need {
    program: &'static str,
    apt: &'static str,
    dnf: &'static str,
    pacman: &'static str,
}

const QEMU: Need = Need {
    program: "qemu-system-x86_64",
    apt: "qemu-system-x86",
    dnf: "qemu-system-x86-core",
    pacman: "qemu-base",
};

const SSH_KEYGEN: Need = Need {
    program: "ssh-keygen",
    apt: "openssh-client",
    dnf: "openssh-clients",
    pacman: "openssh",
};

impl Programs {
    pub fn find() -> Result<Self> {
        match (QEMU.find(), SSH_KEYGEN.find()) {
            (Some(qemu), Some(ssh_keygen)) => Ok(Self { qemu, ssh_keygen }),
            (None, Some(_)) => bail!(how_to_install(&[QEMU])),
            (Some(_), None) => bail!(how_to_install(&[SSH_KEYGEN])),
            (None, None) => bail!(how_to_install(&[QEMU, SSH_KEYGEN])),
        }
    }
}

impl Need {
    /// The path is absolute, since QEMU is started in another directory.
    fn find(&self) -> Option<PathBuf> {
        let directories = env::var_os("PATH")?;
        let found = env::split_paths(&directories)
            .map(|directory| directory.join(self.program))
            .find(|path| path.is_file() && access(path, Access::EXEC_OK).is_ok())?;
        absolute(found).ok()
    }
}

fn how_to_install(missing: &[Need]) -> String {
    let list = |field: fn(&Need) -> &'static str| Vec::from_iter(missing.iter().map(field));
    format!(
        "the demo cannot find {} on PATH; to install what is missing:\n  \
         Debian, Ubuntu:  sudo apt install {}\n  \
         Fedora:          sudo dnf install {}\n  \
         Arch Linux:      sudo pacman -S {}",
        list(|need| need.program).join(" or "),
        list(|need| need.apt).join(" "),
        list(|need| need.dnf).join(" "),
        list(|need| need.pacman).join(" "),
    )
}
