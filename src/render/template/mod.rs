//! Templates: Jinja syntax in the file contents, units and kernel arguments of a config that opts in.
//!
//! `collect` takes them out of a merged config, so that no unexpanded text is ever served. `engine`
//! expands one text. This file puts the expanded texts back into entries. The YAML has long been
//! parsed by then, so a value cannot change the structure of a config.

mod chains;
mod collect;
mod engine;

use std::collections::HashMap;
use std::net::IpAddr;

use serde::Serialize;

pub(crate) use self::collect::has_templates;
pub(super) use self::collect::take_templates;
use self::engine::Engine;
use crate::ignition::schema::{Dropin, Unit};
use crate::ignition::{self, inline, list};
use crate::model::network::HostNetwork;
use crate::model::{
    Content, Diagnostic, Diagnostics, Host, KernelArguments, Labels, Os, Place, Replaced,
    Templates, Vars,
};

/// The names that a template can use.
#[derive(Serialize)]
pub(super) struct Context<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    host: Option<HostContext<'a>>,
    pool: PoolContext<'a>,
    vars: Vars,
}

#[derive(Serialize)]
struct HostContext<'a> {
    name: &'a str,
    labels: &'a Labels,
    #[serde(skip_serializing_if = "Option::is_none")]
    network: Option<NetworkContext<'a>>,
}

#[derive(Serialize)]
struct NetworkContext<'a> {
    #[serde(flatten)]
    merged: &'a HostNetwork,
    /// The addresses without their prefix lengths.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    ip: Vec<IpAddr>,
}

#[derive(Serialize)]
struct PoolContext<'a> {
    name: &'a str,
}

impl<'a> Context<'a> {
    /// Returns the names for a machine that has no Host.
    pub fn without_host(pool: &'a str, pool_vars: &Vars) -> Self {
        Self {
            host: None,
            pool: PoolContext { name: pool },
            vars: pool_vars.clone(),
        }
    }

    /// Returns the names for a Host. Each of its variables replaces the pool's of that name.
    pub fn of_host(host: &'a Host, network: Option<&'a HostNetwork>, pool_vars: &Vars) -> Self {
        let mut context = Self::without_host(&host.pool, pool_vars);
        context.vars.extend(host.vars.clone());
        context.host = Some(HostContext {
            name: host.name(),
            labels: &host.labels,
            network: network.map(|merged| NetworkContext {
                merged,
                ip: merged.address.iter().map(|address| address.ip()).collect(),
            }),
        });
        context
    }
}

/// The entries that a config's templates give for one machine.
#[derive(Default)]
pub(super) struct Expansion {
    pub content: Content,
    /// What must be taken out of a config before `content` is merged into it.
    pub replaced: Replaced,
}

/// Some templates, compiled.
pub(super) struct Expander {
    templates: Templates,
    engine: Engine,
}

impl Expander {
    /// Fails if a template has a syntax error.
    pub fn new(templates: Templates) -> Result<Self, Diagnostics> {
        Ok(Self {
            engine: Engine::compile(&templates.texts)?,
            templates,
        })
    }

    /// Whether any of the templates reads `host`.
    pub fn reads_host(&self) -> bool {
        self.engine.reads("host")
    }

    pub fn expand(&self, context: &Context<'_>) -> Result<Expansion, Vec<Diagnostic>> {
        let texts = self.engine.expand_all(&self.templates.texts, context)?;
        let mut expansion = Expansion::default();
        let config = &mut expansion.content.ignition;
        *config = ignition::Config::from_schema(Default::default());
        config.files_mut().clone_from(&self.templates.files);

        let mut arguments = HashMap::new();
        for (template, text) in self.templates.texts.iter().zip(texts) {
            match &template.place {
                Place::Contents(path) => set_file_part(config, path, None, &text),
                Place::Append(path, index) => set_file_part(config, path, Some(*index), &text),
                Place::Unit(name) => unit_named(config, name).contents = Some(text),
                Place::Dropin(unit, name) => {
                    let dropins = unit_named(config, unit).dropins.get_or_insert_default();
                    dropins.push(Dropin {
                        contents: Some(text),
                        name: name.clone(),
                    });
                }
                Place::KernelArgument => {
                    arguments.insert(template.text.as_str(), text);
                }
            }
        }

        // Ignition's merge joins the lists of these files, where it replaces any other contents.
        for file in config.files() {
            if !list(&file.append).is_empty() {
                expansion.replaced.files.push(file.path.clone());
            }
        }
        if let Some(lists) = &self.templates.kernel_arguments {
            set_kernel_arguments(&mut expansion.content, lists, &arguments);
            expansion.replaced.kernel_arguments = true;
        }
        Ok(expansion)
    }
}

/// Sets a file's contents, or the item of its `append` that has this index.
fn set_file_part(config: &mut ignition::Config, path: &str, index: Option<usize>, text: &str) {
    let files = config.files_mut();
    let Some(file) = files.iter_mut().find(|file| file.path == path) else {
        return;
    };
    let part = match index {
        None => file.contents.as_mut(),
        Some(index) => file.append.as_mut().and_then(|parts| parts.get_mut(index)),
    };
    if let Some(part) = part {
        *part = inline::resource(text.as_bytes());
    }
}

/// Returns the config's unit of this name, which is added if need be.
fn unit_named<'a>(config: &'a mut ignition::Config, name: &str) -> &'a mut Unit {
    let units = config.units_mut();
    let position = units.iter().position(|unit| unit.name == name);
    let position = position.unwrap_or_else(|| {
        units.push(Unit::new(name.to_owned()));
        units.len() - 1
    });
    &mut units[position]
}

/// Gives `content` these lists. `expanded` has the expansion of each item that is a template.
fn set_kernel_arguments(
    content: &mut Content,
    lists: &KernelArguments,
    expanded: &HashMap<&str, String>,
) {
    let expand = |items: &[String]| {
        let mut arguments = Vec::new();
        for item in items {
            match expanded.get(item.as_str()) {
                Some(text) => arguments.extend(Os::split_arguments(text).map(str::to_owned)),
                None => arguments.push(item.clone()),
            }
        }
        arguments
    };
    content.os.kernel_arguments = expand(&lists.appended);
    content
        .ignition
        .set_kernel_arguments(expand(&lists.should_exist), expand(&lists.should_not_exist));
}
