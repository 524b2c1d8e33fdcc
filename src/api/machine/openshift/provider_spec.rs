//! The published `providerSpec` for bare metal. Its image and its deploy method are not used, since
//! the pool's policy says what is installed.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::lifecycle::machines::world::HostRequest;
use crate::model::{Labels, Requirement, Selector, is_object_name};

const KIND: &str = "BareMetalMachineProviderSpec";
/// A pool's user data is named for the pool, with one of these endings.
const USER_DATA_ENDINGS: [&str; 2] = ["-user-data-managed", "-user-data"];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ProviderSpec {
    host_selector: Option<HostSelector>,
    user_data: Option<UserData>,
    #[serde(rename = "apiVersion")]
    _api_version: Option<IgnoredAny>,
    #[serde(rename = "kind")]
    _kind: IgnoredAny,
    #[serde(rename = "metadata")]
    _metadata: Option<IgnoredAny>,
    #[serde(rename = "image")]
    _image: Option<IgnoredAny>,
    #[serde(rename = "customDeploy")]
    _custom_deploy: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct HostSelector {
    match_labels: Option<Labels>,
    match_expressions: Option<Vec<Expression>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Expression {
    key: String,
    operator: String,
    values: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct UserData {
    name: String,
}

/// Whether a Machine with this spec is for bare metal.
pub(super) fn is_bare_metal(machine_spec: &Value) -> bool {
    machine_spec["providerSpec"]["value"]["kind"] == KIND
}

pub(super) fn read(machine_spec: &Value) -> Result<HostRequest, String> {
    let spec = ProviderSpec::deserialize(&machine_spec["providerSpec"]["value"])
        .map_err(|error| format!("providerSpec.value: {error}"))?;
    let name = spec.user_data.map(|data| data.name).unwrap_or_default();
    let mut pools = USER_DATA_ENDINGS
        .iter()
        .filter_map(|ending| name.strip_suffix(ending));
    let Some(pool) = pools.find(|pool| is_object_name(pool)) else {
        return Err(
            "providerSpec.value.userData.name picks the pool, so it must be \
             POOL-user-data-managed, such as worker-user-data-managed"
                .to_owned(),
        );
    };
    let selector = spec.host_selector.unwrap_or_default();
    let mut requirements = Vec::new();
    for (key, value) in selector.match_labels.unwrap_or_default() {
        requirements.push((key, Requirement::In(vec![value])));
    }
    for expression in selector.match_expressions.unwrap_or_default() {
        let requirement = expression.requirement().map_err(|error| {
            format!("providerSpec.value.hostSelector.matchExpressions: {error}")
        })?;
        requirements.push((expression.key, requirement));
    }
    Ok(HostRequest {
        pool: pool.to_owned(),
        selector: Selector::All(requirements),
        zone: None,
    })
}

impl Expression {
    /// The published provider takes Kubernetes' internal names of the operators, in any case.
    fn requirement(&self) -> Result<Requirement, String> {
        let values = self.values.clone().unwrap_or_default();
        let operator = &self.operator;
        match (operator.to_lowercase().as_str(), values.len()) {
            ("in", 1..) | ("=" | "==", 1) => Ok(Requirement::In(values)),
            ("notin", 1..) | ("!=", 1) => Ok(Requirement::NotIn(values)),
            ("exists", 0) => Ok(Requirement::Exists),
            ("!" | "doesnotexist", 0) => Ok(Requirement::DoesNotExist),
            _ => Err(format!(
                "{operator:?} with {} values is not known; In and NotIn need values, and Exists \
                 and DoesNotExist take none",
                values.len()
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read_value(mut value: Value) -> Result<HostRequest, String> {
        value["kind"] = KIND.into();
        read(&json!({"providerSpec": {"value": value}}))
    }

    #[test]
    fn the_name_of_the_user_data_picks_the_pool() {
        let pool = |name| read_value(json!({"userData": {"name": name}})).map(|read| read.pool);
        assert_eq!(pool("gpu-user-data-managed").unwrap(), "gpu");
        assert_eq!(pool("worker-user-data").unwrap(), "worker");
        for name in ["worker", "-user-data", ""] {
            assert!(pool(name).unwrap_err().contains("picks the pool"));
        }
    }

    #[test]
    fn operators_are_read_as_the_published_provider_reads_them() {
        let user_data = json!({"name": "worker-user-data"});
        let labels = Labels::from([("rack".to_owned(), "r1".to_owned())]);
        let matches = |operator: &str, values: &[&str]| {
            let expression = json!({"key": "rack", "operator": operator, "values": values});
            let selector = json!({"matchExpressions": [expression]});
            let request = read_value(json!({"userData": user_data, "hostSelector": selector}));
            request
                .ok()
                .map(|request| request.selector.matches(&labels))
        };
        assert_eq!(matches("in", &["r1", "r2"]), Some(true));
        assert_eq!(matches("NotIn", &["r1"]), Some(false));
        assert_eq!(matches("==", &["r1"]), Some(true));
        assert_eq!(matches("Exists", &[]), Some(true));
        assert_eq!(matches("!", &[]), Some(false));
        assert_eq!(matches("In", &[]), None);
        assert_eq!(matches("like", &["r1"]), None);
    }

    #[test]
    fn a_misspelt_selector_is_refused_since_it_would_take_any_host() {
        let user_data = json!({"name": "worker-user-data"});
        for (key, selector) in [
            ("hostselector", json!({"matchLabels": {"a": "b"}})),
            ("hostSelector", json!({"matchLabel": {"a": "b"}})),
            ("hostSelector", json!({"a": "b"})),
        ] {
            let error = read_value(json!({"userData": user_data, key: selector})).unwrap_err();
            assert!(error.contains("unknown field"), "{error}");
        }
    }
}
