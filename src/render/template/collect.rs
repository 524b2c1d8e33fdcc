//! Takes the templates out of a merged config.
//!
//! A config that has not opted in may contain `{{` too, and may set the same file or unit as one that
//! has. So a text is a template if the last config that has it in that place has opted in.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use crate::document::FieldPath;
use crate::ignition::schema::{File, Resource};
use crate::ignition::{has_template_syntax, inline, list};
use crate::model::{Config, Content, KernelArguments, Location, Place, Template, Templates};

/// Removes the templates from `content`, which `configs` were merged into in this order. A file that
/// has a template is removed whole.
pub(in crate::render) fn take_templates(
    content: &mut Content,
    configs: &[Arc<Config>],
) -> Templates {
    let Some(first) = configs.iter().position(|config| config.is_template) else {
        return Templates::default();
    };
    let mut last_config = HashMap::new();
    for config in &configs[first..] {
        for (place, text) in texts_with_syntax(&config.content) {
            last_config.insert((without_index(place), text), config);
        }
    }

    let mut texts = Vec::new();
    for (place, text) in texts_with_syntax(content) {
        let key = (without_index(place.clone()), text.clone());
        if let Some(config) = last_config.get(&key)
            && config.is_template
        {
            let field = field_of(config, &place, &text);
            let location = Location {
                entry: place.entry().map(|entry| entry.to_string()),
                ..config.origin.location(&field)
            };
            texts.push(Template {
                place,
                text,
                location: Some(location),
                is_block: config.origin.is_block(&field),
            });
        }
    }
    remove_from_units(content, &texts);
    Templates {
        files: take_files(content, &texts),
        kernel_arguments: take_kernel_arguments(content, &texts),
        texts,
    }
}

/// Whether the content has any text that would be expanded if its config were a template.
pub(crate) fn has_templates(content: &Content) -> bool {
    !texts_with_syntax(content).is_empty()
}

/// An appended item has another index in the merged config than in its own.
fn without_index(place: Place) -> Place {
    match place {
        Place::Append(path, _) => Place::Append(path, 0),
        other => other,
    }
}

/// Returns each text of the content that has Jinja syntax, with its place.
fn texts_with_syntax(content: &Content) -> BTreeSet<(Place, String)> {
    let mut texts = BTreeSet::new();
    let mut add = |place: Place, text: Option<&str>| {
        if let Some(text) = text
            && has_template_syntax(text)
        {
            texts.insert((place, text.to_owned()));
        }
    };
    let text_of = |part: &Resource| String::from_utf8(inline::contents(part)?).ok();
    for file in content.ignition.files() {
        let contents = file.contents.as_ref().and_then(text_of);
        add(Place::Contents(file.path.clone()), contents.as_deref());
        for (index, part) in list(&file.append).iter().enumerate() {
            let place = Place::Append(file.path.clone(), index);
            add(place, text_of(part).as_deref());
        }
    }
    for unit in content.ignition.units() {
        add(Place::Unit(unit.name.clone()), unit.contents.as_deref());
        for dropin in list(&unit.dropins) {
            let place = Place::Dropin(unit.name.clone(), dropin.name.clone());
            add(place, dropin.contents.as_deref());
        }
    }
    let (should_exist, should_not_exist) = content.ignition.kernel_arguments();
    for arguments in [&content.os.kernel_arguments, should_exist, should_not_exist] {
        for argument in arguments {
            add(Place::KernelArgument, Some(argument));
        }
    }
    texts
}

/// Returns the field in which the config has a template.
fn field_of(config: &Config, place: &Place, text: &str) -> FieldPath {
    let Some(entry) = place.entry() else {
        return kernel_argument_field(config, text);
    };
    let found = config.entries.iter().find(|(other, _)| *other == entry);
    let entry_field = found.map_or(FieldPath::new("spec"), |(_, field)| field.clone());
    if let Place::Append(path, _) = place {
        let index = append_index(config, path, text).unwrap_or_default();
        return entry_field.key("append").index(index).key("source");
    }
    let candidates = ["contents.source", "contents", "content"];
    let mut fields = candidates.iter().map(|keys| entry_field.clone().key(keys));
    let field = fields.find(|field| config.origin.has(field));
    field.unwrap_or(entry_field)
}

/// Returns which of the items that the config itself appends to a file has this text.
fn append_index(config: &Config, path: &str, text: &str) -> Option<usize> {
    let files = config.content.ignition.files();
    let file = files.iter().find(|file| file.path == path)?;
    let has_text = |part| inline::contents(part).is_some_and(|bytes| bytes == text.as_bytes());
    list(&file.append).iter().position(has_text)
}

fn kernel_argument_field(config: &Config, text: &str) -> FieldPath {
    let (should_exist, should_not_exist) = config.content.ignition.kernel_arguments();
    let appended = config.content.os.kernel_arguments.as_slice();
    for (field, items) in [
        ("spec.kernelArguments", appended),
        ("spec.config.kernelArguments.shouldExist", should_exist),
        (
            "spec.config.kernelArguments.shouldNotExist",
            should_not_exist,
        ),
    ] {
        if let Some(index) = items.iter().position(|item| item == text) {
            return FieldPath::new(field).index(index);
        }
    }
    FieldPath::new("spec")
}

/// Moves each file that has a template out of the content, with an empty resource in that place.
fn take_files(content: &mut Content, texts: &[Template]) -> Vec<File> {
    let places: BTreeSet<&Place> = texts.iter().map(|template| &template.place).collect();
    let files = content.ignition.files_mut().extract_if(.., |file| {
        let mut has_template = false;
        if places.contains(&Place::Contents(file.path.clone())) {
            file.contents = Some(Resource::default());
            has_template = true;
        }
        for (index, part) in file.append.iter_mut().flatten().enumerate() {
            if places.contains(&Place::Append(file.path.clone(), index)) {
                *part = Resource::default();
                has_template = true;
            }
        }
        has_template
    });
    let mut files: Vec<_> = files.collect();
    files.sort_by(|a, b| a.path.cmp(&b.path));
    files
}

/// Removes the kernel arguments that are templates. Returns the lists as they were, if they had any.
fn take_kernel_arguments(content: &mut Content, texts: &[Template]) -> Option<KernelArguments> {
    let mut templates = BTreeSet::new();
    for template in texts {
        if template.place == Place::KernelArgument {
            templates.insert(&template.text);
        }
    }
    if templates.is_empty() {
        return None;
    }
    let (should_exist, should_not_exist) = content.ignition.kernel_arguments();
    let lists = KernelArguments {
        appended: content.os.kernel_arguments.clone(),
        should_exist: should_exist.to_vec(),
        should_not_exist: should_not_exist.to_vec(),
    };
    let plain = |items: &[String]| {
        let mut items = items.to_vec();
        items.retain(|item| !templates.contains(item));
        items
    };
    content.os.kernel_arguments = plain(&lists.appended);
    content
        .ignition
        .set_kernel_arguments(plain(&lists.should_exist), plain(&lists.should_not_exist));
    Some(lists)
}

/// Removes the contents of each unit, and each drop-in, that is a template.
fn remove_from_units(content: &mut Content, texts: &[Template]) {
    let places: BTreeSet<&Place> = texts.iter().map(|template| &template.place).collect();
    for unit in content.ignition.units_mut() {
        if places.contains(&Place::Unit(unit.name.clone())) {
            unit.contents = None;
        }
        if let Some(dropins) = &mut unit.dropins {
            dropins.retain(|dropin| {
                !places.contains(&Place::Dropin(unit.name.clone(), dropin.name.clone()))
            });
        }
    }
}
