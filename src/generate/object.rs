//! One KubeletConfig or ContainerRuntimeConfig, read and checked.

use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{crio, kubelet};
use crate::api::Kind;
use crate::api::core::selector::LabelSelector;
use crate::api::meta::{ObjectParser, Parsed};
use crate::api::openshift::generator_kinds::KUBELET;
use crate::document::{Level, Node};
use crate::model::{Origin, Selector, Strictness};

pub(super) const SELECTOR: &str = "machineConfigPoolSelector";

/// What an object asks for, in the words of the program that it configures.
pub(super) type Settings = Map<String, Value>;

#[derive(Debug, Clone)]
pub(crate) struct Generator {
    pub origin: Origin,
    pub(super) kind: &'static Kind,
    pub(super) pools: Selector,
    pub(super) spec: Value,
    pub(super) settings: Settings,
}

pub(crate) fn read_generator(
    kind: &'static Kind,
    node: &Node<'_>,
    file: Option<&Arc<Path>>,
) -> Parsed<Generator> {
    read_with(kind, node, file, Strictness::Strict)
}

/// Reads a spec that is in force already. An unknown key in it must not take its settings off the machines.
pub(super) fn read_recorded(kind: &'static Kind, node: &Node<'_>) -> Parsed<Generator> {
    read_with(kind, node, None, Strictness::Upstream)
}

fn read_with(
    kind: &'static Kind,
    node: &Node<'_>,
    file: Option<&Arc<Path>>,
    strictness: Strictness,
) -> Parsed<Generator> {
    let (mut reading, mut spec) = ObjectParser::start::<Value>(kind, node, file);
    reading.check_name(Level::Warning);
    let is_identified = reading.is_identified();
    spec.sort_all_objects();
    let mut pools = Selector::Nothing;
    let settings = reading.report.within("spec", |report| {
        let selector = LabelSelector::deserialize(&spec[SELECTOR]).ok();
        report.field(SELECTOR, &selector, |report, selector| {
            pools = selector.to_model(report)
        });
        report.past_blanks(|report| match kind.name == KUBELET.name {
            true => kubelet::settings(&spec, node.get("spec").unwrap_or(node), report),
            false => crio::settings(&spec, report),
        })
    });
    if pools == Selector::All(Vec::new()) {
        pools = Selector::Nothing;
    }
    let diagnostics = reading.diagnostics(|_| None, strictness);
    Parsed {
        object: Generator {
            origin: reading.origin,
            kind,
            pools,
            spec,
            settings,
        },
        diagnostics,
        is_identified,
    }
}

/// Mappings join key by key, and any other value replaces the earlier one, as in the kubelet's drop-ins.
pub(super) fn overlay(earlier: &mut Settings, later: &Settings) {
    for (key, value) in later {
        match (earlier.get_mut(key), value) {
            (Some(Value::Object(earlier)), Value::Object(later)) => overlay(earlier, later),
            _ => _ = earlier.insert(key.clone(), value.clone()),
        }
    }
}
