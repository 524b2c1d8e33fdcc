//! Contents that stand in the config itself, and the limit on what they unpack to.

use std::io::{Read, Write};

use flate2::Compression;
use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;

use super::data_url;
use super::schema::{File, Resource};

/// For all the gzipped contents of one config together. `docs/reference.md` states it.
pub(super) const MAX_UNPACKED_BYTES: usize = 64 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Fault {
    #[error("the source is not a valid data URL: {0}")]
    Url(#[from] data_url::Fault),
    #[error("the contents are labelled gzip, but are not gzip or are cut short")]
    NotGzip,
    #[error("with this file, gzipped contents unpack to more than the limit of {} MiB for a config or a pool", MAX_UNPACKED_BYTES >> 20)]
    TooLarge,
}

/// The bytes that a machine gets from an inline resource; nothing for a remote or broken one.
pub(crate) fn contents(resource: &Resource) -> Option<Vec<u8>> {
    bytes_of(resource.source.as_deref()?, resource.compression.as_deref())
}

pub(super) fn bytes_of(source: &str, compression: Option<&str>) -> Option<Vec<u8>> {
    unpack(source, compression, &mut MAX_UNPACKED_BYTES.clone()).ok()
}

/// Decodes and gunzips, taking the unpacked size from `allowance`.
pub(super) fn unpack(
    url: &str,
    compression: Option<&str>,
    allowance: &mut usize,
) -> Result<Vec<u8>, Fault> {
    let bytes = data_url::decode(url)?;
    if compression != Some("gzip") {
        return Ok(bytes);
    }
    let mut unpacked = Vec::new();
    let outcome = MultiGzDecoder::new(bytes.as_slice())
        .take(*allowance as u64 + 1)
        .read_to_end(&mut unpacked);
    let fits = unpacked.len() <= *allowance;
    *allowance = allowance.saturating_sub(unpacked.len());
    match outcome {
        Err(_) => Err(Fault::NotGzip),
        Ok(_) if fits => Ok(unpacked),
        Ok(_) => Err(Fault::TooLarge),
    }
}

pub(crate) fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder
        .write_all(bytes)
        .and_then(|()| encoder.finish())
        .expect("writing to memory does not fail")
}

pub(crate) fn resource(bytes: &[u8]) -> Resource {
    Resource {
        source: Some(data_url::encode(bytes)),
        ..Resource::default()
    }
}

pub(crate) fn gzipped_resource(bytes: &[u8]) -> Resource {
    Resource {
        compression: Some("gzip".to_owned()),
        ..resource(&gzip(bytes))
    }
}

/// A file that replaces whatever is at its path.
pub(crate) fn file(path: &str, mode: i64, contents: Resource) -> File {
    File {
        mode: Some(mode),
        overwrite: Some(true),
        contents: Some(contents),
        ..File::new(path.to_owned())
    }
}

pub(crate) fn text_file(path: &str, mode: i64, text: &str) -> File {
    file(path, mode, resource(text.as_bytes()))
}
