//! Downloads one file of a release. The file has a hidden name, which the server does not serve,
//! until its hash has been checked. A download that has been cut off goes on where it stopped.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use sha2::{Sha256, Sha512};
use ureq::Body;
use ureq::http::{Response, StatusCode};

use crate::boot::releases::{Checksum, ReleaseFile};
use crate::cli::output;
use crate::http::client::{HttpClient, without_secrets};
use crate::sys::disk::{hash_of, io_error_text};

/// `docs/reference.md` states this limit.
const MAX_BYTES: u64 = 4 << 30;
const PROGRESS_TEMPLATE: &str = "{msg} [{wide_bar}] {bytes} of {total_bytes}, {eta} left";
/// For a server that does not say how large the file is.
const UNKNOWN_SIZE_TEMPLATE: &str = "{msg} {bytes} so far, at {bytes_per_sec}";

/// Puts the file into `folder`, unless it is there already.
pub(super) fn download(client: &HttpClient, file: &ReleaseFile, folder: &Path) -> Result<()> {
    let path = folder.join(file.name);
    if path.exists() {
        // Someone may have changed it on purpose, so it is never replaced.
        ensure!(
            has_checksum(&path, &file.checksum)?,
            "{} differs from the published file; delete it to download it again",
            path.display()
        );
        output::note(format_args!("{} is there already", path.display()));
        return Ok(());
    }
    let unfinished = folder.join(format!(".{}.part", file.name));
    let url = without_secrets(&file.url);
    fetch_and_check(client, file, &unfinished).with_context(|| format!("cannot download {url}"))?;
    fs::rename(&unfinished, &path).map_err(|error| write_error(&path, &error))?;
    output::note(format_args!("{} has the published hash", path.display()));
    Ok(())
}

fn fetch_and_check(client: &HttpClient, file: &ReleaseFile, unfinished: &Path) -> Result<()> {
    let is_resumed = unfinished.exists();
    fetch_rest(client, file, unfinished)?;
    if has_checksum(unfinished, &file.checksum)? {
        return Ok(());
    }
    fs::remove_file(unfinished).map_err(|error| write_error(unfinished, &error))?;
    ensure!(
        is_resumed,
        "it does not have the published hash, so it was not kept"
    );
    // What was wrong may have been the part from the last time.
    fetch_and_check(client, file, unfinished)
}

/// Appends what the file still lacks. A server that knows no ranges sends all of it again.
fn fetch_rest(client: &HttpClient, file: &ReleaseFile, unfinished: &Path) -> Result<()> {
    let mut offset = fs::metadata(unfinished).map_or(0, |metadata| metadata.len());
    let response = client.get_from(&file.url, offset)?;
    match response.status() {
        StatusCode::OK => offset = 0,
        StatusCode::PARTIAL_CONTENT => {}
        StatusCode::RANGE_NOT_SATISFIABLE if offset > 0 => return Ok(()),
        status => bail!("the server answered {status}"),
    }
    let rest = response.body().content_length();
    let size = rest.map(|rest| rest.saturating_add(offset));
    ensure!(size.is_none_or(|size| size <= MAX_BYTES), too_large());

    let mut destination =
        open_at(unfinished, offset).map_err(|error| write_error(unfinished, &error))?;
    let progress = progress_bar(file.name, offset, size)?;
    let result = copy_body(response, &mut destination, MAX_BYTES - offset, &progress);
    progress.finish_and_clear();
    result
}

fn progress_bar(name: &'static str, offset: u64, size: Option<u64>) -> Result<ProgressBar> {
    let (bar, template) = match size {
        Some(size) => (ProgressBar::new(size), PROGRESS_TEMPLATE),
        None => (ProgressBar::no_length(), UNKNOWN_SIZE_TEMPLATE),
    };
    let style = ProgressStyle::with_template(template)?.progress_chars("#.");
    Ok(bar
        .with_style(style)
        .with_message(name)
        .with_position(offset))
}

/// Opens a file for writing, and cuts it off at `offset`.
fn open_at(path: &Path, offset: u64) -> io::Result<File> {
    let mut file = File::options()
        .write(true)
        .create(true)
        .truncate(false)
        .open(path)?;
    file.set_len(offset)?;
    file.seek(io::SeekFrom::End(0))?;
    Ok(file)
}

fn copy_body(
    response: Response<Body>,
    destination: &mut File,
    max_bytes: u64,
    progress: &ProgressBar,
) -> Result<()> {
    let body = response.into_body().into_reader().take(max_bytes + 1);
    let copied = io::copy(&mut progress.wrap_read(body), destination).map_err(|error| {
        anyhow!(
            "{}; run the command again to go on from here",
            io_error_text(&error)
        )
    })?;
    ensure!(copied <= max_bytes, too_large());
    Ok(destination.sync_all()?)
}

fn has_checksum(path: &Path, checksum: &Checksum) -> Result<bool> {
    let compare = || -> io::Result<bool> {
        let file = File::open(path)?;
        Ok(match checksum {
            Checksum::Sha256(expected) => hash_of::<Sha256>(file)? == *expected,
            Checksum::Sha512(expected) => hash_of::<Sha512>(file)? == *expected,
        })
    };
    compare().map_err(|error| anyhow!("cannot read {}: {}", path.display(), io_error_text(&error)))
}

fn too_large() -> String {
    format!("it is larger than the limit of {} GiB", MAX_BYTES >> 30)
}

fn write_error(path: &Path, error: &io::Error) -> anyhow::Error {
    anyhow!("cannot write {}: {}", path.display(), io_error_text(error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_of_unknown_size_is_not_shown_as_complete() {
        assert_eq!(progress_bar("kernel", 5, None).unwrap().length(), None);
        let resumed = progress_bar("kernel", 5, Some(9)).unwrap();
        assert_eq!((resumed.position(), resumed.length()), (5, Some(9)));
    }
}
