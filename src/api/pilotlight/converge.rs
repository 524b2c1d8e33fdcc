//! What `/converge/<pool>` answers: the rendered object, and how the pool's machines take it.

use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::host_part;
use crate::api::Dialect;
use crate::model::{HostOverlay, Rendered, UpdatePolicy};
use crate::render::host::apply_overlay;

const FORMAT_VERSION: u32 = 1;

pub(crate) fn write(dialect: Dialect, rendered: &Rendered, conduct: &UpdatePolicy) -> String {
    let mut answer = json!({"version": FORMAT_VERSION, "pool": rendered.pool(), "policy": conduct});
    answer["rendered"] = dialect.rendered_object(rendered);
    answer.to_string()
}

/// What takes the place of an answer's last byte, for a machine that has a Host.
pub(crate) fn ending_with(part: &HostOverlay) -> String {
    format!(r#","host":{}}}"#, host_part::object(part))
}

pub(crate) fn read(bytes: &[u8]) -> Result<(Rendered, UpdatePolicy), String> {
    #[derive(Deserialize)]
    struct Answer<'a> {
        version: u32,
        pool: String,
        #[serde(borrow)]
        policy: &'a RawValue,
        rendered: &'a RawValue,
        #[serde(borrow)]
        host: Option<&'a RawValue>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Head {
        api_version: String,
    }
    let foreign = || "the answer is not that of a pilotlight server".to_owned();
    let Answer {
        version,
        pool,
        policy,
        rendered,
        host,
    } = serde_json::from_slice(bytes).map_err(|_| foreign())?;
    if version != FORMAT_VERSION {
        return Err(format!(
            "the answer has format version {version}; update pilotlight on this machine"
        ));
    }
    let Head { api_version } = serde_json::from_str(rendered.get()).map_err(|_| foreign())?;
    let dialect = Dialect::ALL
        .into_iter()
        .find(|it| it.rendered_kind().api_version() == api_version)
        .ok_or_else(foreign)?;
    let mut rendered = dialect
        .read_rendered(rendered.get(), &pool)
        .map_err(|errors| errors.summary())?;
    if let Some(part) = host {
        rendered = apply_overlay(&rendered, &host_part::read_stored(part.get())?)
            .map_err(|errors| errors.summary())?;
    }
    Ok((
        rendered,
        serde_json::from_str(policy.get()).map_err(|_| foreign())?,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_opens_with_its_policy_and_its_hosts_part() {
        let stored = include_bytes!("../../../tests/fixtures/converge-1.json");
        let (rendered, conduct) = read(stored).unwrap();
        assert_eq!(
            rendered.name(),
            "rendered-worker-4bc9615ca7fdc81a76ab52391f2ddab8+worker-7-341f5c7c8a812d1e"
        );
        assert_eq!(
            json!(conduct),
            serde_json::from_slice::<serde_json::Value>(stored).unwrap()["policy"]
        );
    }
}
