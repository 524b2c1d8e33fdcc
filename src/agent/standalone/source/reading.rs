//! Reads the manifests for one run of `converge`, once nothing is writing to them.
//!
//! Half of a YAML file is often valid YAML, and applying it would remove whatever the other half holds.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use crate::api::Dialect;
use crate::manifests::files::{DirListing, QUIET, read_inventory};
use crate::manifests::loaded::LoadedManifests;

/// `docs/reference.md` states it.
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// Waits until no manifest is being written, and reads them all. Fails if that takes longer than `longest_wait`.
pub(super) fn read_when_complete(
    paths: &[PathBuf],
    dialect: Option<Dialect>,
    longest_wait: Duration,
    remark: &dyn Fn(&str),
) -> Result<LoadedManifests> {
    // A stream is complete when it ends, and it can be read only once.
    let stored: Vec<PathBuf> = paths
        .iter()
        .filter(|path| !is_a_stream(path))
        .cloned()
        .collect();
    let deadline = Instant::now() + longest_wait;
    let mut embedded = Vec::new();
    let mut has_remarked = false;
    loop {
        let before = DirListing::of(&stored, &embedded);
        let unfinished = match before.file_being_written() {
            Some(file) => file.display().to_string(),
            None => {
                let inventory = read_inventory(paths, dialect);
                let after = DirListing::of(&stored, &embedded);
                if stored.len() < paths.len() {
                    let is_complete = DirListing::of(&stored, &inventory.embedded)
                        .file_being_written()
                        .is_none();
                    if after != before || !is_complete {
                        bail!(
                            "a file was being written while the manifests were read, so nothing has been changed; try again"
                        );
                    }
                    return Ok(inventory);
                }
                if after == before && inventory.embedded == embedded {
                    return Ok(inventory);
                }
                // Only a reading shows which files Butane embeds, and those may be unfinished too.
                embedded = inventory.embedded;
                if after == before && Instant::now() < deadline {
                    continue;
                }
                "a manifest".to_owned()
            }
        };
        let seconds = longest_wait.as_secs();
        if Instant::now() >= deadline {
            bail!(
                "{unfinished} is still being written after {seconds} seconds, so nothing has been changed"
            );
        }
        if !has_remarked {
            remark(&format!(
                "{unfinished} is still being written; waiting up to {seconds} seconds for it"
            ));
            has_remarked = true;
        }
        // A writer that has closed one file may be about to open it again, or the next one.
        let mut earlier = before;
        while Instant::now() < deadline {
            std::thread::sleep(QUIET);
            let now = DirListing::of(&stored, &embedded);
            if now == earlier {
                break;
            }
            earlier = now;
        }
    }
}

/// Standard input, or a pipe such as the shell's `<(command)`.
fn is_a_stream(path: &Path) -> bool {
    path == Path::new("-") || path.exists() && !path.is_file() && !path.is_dir()
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::io::Write;

    use super::*;

    #[test]
    fn the_wait_for_a_file_that_is_never_finished_ends_in_an_error() {
        let directory = tempfile::TempDir::new().unwrap();
        let mut unfinished = std::fs::File::create(directory.path().join("half.yaml")).unwrap();
        unfinished.write_all(b"kind: MachineConfig\n").unwrap();
        let remarks = RefCell::new(Vec::new());
        let remark = |remark: &str| remarks.borrow_mut().push(remark.to_owned());

        let read = read_when_complete(
            &[directory.path().to_owned()],
            None,
            Duration::from_secs(1),
            &remark,
        );

        let error = read.err().unwrap().to_string();
        assert!(
            error.contains("half.yaml is still being written after 1 seconds"),
            "{error}"
        );
        assert!(remarks.borrow().len() <= 1, "{remarks:?}");
    }
}
