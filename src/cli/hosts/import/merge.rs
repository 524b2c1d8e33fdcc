//! Puts a row's values into a Host's manifest, and keeps what was added to that by hand.
//!
//! An annotation lists the columns that have given the Host a value. An empty cell removes a field
//! only if its column is listed there. A column that the sheet lacks changes nothing.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};

use super::columns::{Column, ListField};
use crate::api::HOST;
use crate::document::edit::one_line;
use crate::model::Identifier;

const IMPORTED_ANNOTATION: &str = "pilotlight.dev/imported";
const IMPORTED_PATH: [&str; 3] = ["metadata", "annotations", IMPORTED_ANNOTATION];

/// A row's value in each column of the sheet. An empty cell is `None`.
pub(super) type Cells = BTreeMap<Column, Option<Value>>;

/// Returns the text of a new Host. It has one line for each part of the Host, however many columns
/// the sheet has.
pub(super) fn new_manifest(name: &str, pool: &str, cells: &Cells) -> String {
    let mut host = json!({"metadata": {"name": name}, "spec": {"pool": pool}});
    update(&mut host, cells).expect("a new Host has no values of its own");
    let mut text = format!("apiVersion: {}\nkind: {}\n", HOST.api_version(), HOST.name);
    let spec_keys = ["pool", "match", "network", "bmc", "boot", "vars"];
    for (section, keys) in [
        ("metadata", &["name", "labels", "annotations"][..]),
        ("spec", &spec_keys),
    ] {
        text += &format!("{section}:\n");
        for key in keys {
            if let Some(value) = host[section].get(key) {
                text += &format!("  {key}: {}\n", one_line(value));
            }
        }
    }
    text
}

/// Changes the manifest's imported fields to the row's values. The error is a list in which the
/// imported values cannot be told from the others.
pub(super) fn update(host: &mut Value, cells: &Cells) -> Result<(), ListField> {
    let listed = get(host, &IMPORTED_PATH).as_str().unwrap_or_default();
    let was_imported: BTreeSet<Column> = listed
        .split_whitespace()
        .filter_map(Column::parse)
        .collect();
    let mut imported = was_imported.clone();
    for (column, value) in cells {
        let path: &[&str] = match column {
            Column::Name | Column::Ignored => continue,
            // A Host must have a pool, so an empty cell leaves it.
            Column::Pool => {
                if value.is_some() {
                    set(host, &["spec", "pool"], value.clone());
                }
                continue;
            }
            Column::CredentialsName => {
                set(host, &["spec", "bmc", "credentialsName"], value.clone());
                continue;
            }
            Column::Item(..) => &[],
            Column::Bmc => &["spec", "bmc", "address"],
            Column::Disk => &["spec", "boot", "installDisk"],
            Column::Label(key) => &["metadata", "labels", key],
            Column::Var(name) => &["spec", "vars", name],
        };
        if value.is_some() {
            imported.insert(column.clone());
        } else if !imported.remove(column) {
            continue;
        }
        if !path.is_empty() {
            set(host, path, value.clone());
        }
    }
    for field in ListField::ALL {
        update_list(host, field, cells, &was_imported)?;
    }
    if imported != was_imported {
        let names: Vec<String> = imported.iter().map(Column::to_string).collect();
        let listed = (!names.is_empty()).then(|| names.join(" ").into());
        set(host, &IMPORTED_PATH, listed);
    }
    Ok(())
}

/// Updates a list in which the imported values stand together, in the order of their columns.
fn update_list(
    host: &mut Value,
    field: ListField,
    cells: &Cells,
    was_imported: &BTreeSet<Column>,
) -> Result<(), ListField> {
    let is_of_field = |column: &&Column| matches!(column, Column::Item(of, _) if *of == field);
    let parent = match field {
        ListField::Address => "network",
        _ => "match",
    };
    let path = ["spec", parent, field.key()];
    let written = get(host, &path);
    let old: Vec<Value> = match written {
        Value::Null => Vec::new(),
        Value::Array(items) => items.clone(),
        single => vec![single.clone()],
    };
    let old_columns: Vec<&Column> = was_imported.iter().filter(is_of_field).collect();
    let cell = |column: &Column| cells.get(column).and_then(Option::as_ref);

    let row: Vec<Option<&Value>> = old_columns.iter().map(|column| cell(column)).collect();
    let start = find_imported(field, &old, &row).ok_or(field)?;
    let end = old.len().min(start + old_columns.len());

    let mut by_column: BTreeMap<&Column, &Value> =
        old_columns.iter().copied().zip(&old[start..end]).collect();
    for column in cells.keys().filter(is_of_field) {
        match cell(column) {
            Some(value) => by_column.insert(column, value),
            None => by_column.remove(column),
        };
    }
    let imported: Vec<&Value> = by_column.into_values().collect();
    let is_replaced = |item: &Value| {
        // The first import of an address replaces the one of its family that was typed.
        let replaces_family = field == ListField::Address && old_columns.is_empty();
        imported.iter().any(|value| {
            is_equal(field, value, item) || (replaces_family && is_ipv6(value) == is_ipv6(item))
        })
    };
    let as_written = |value: &Value| {
        let same = old.iter().find(|item| is_equal(field, value, item));
        same.unwrap_or(value).clone()
    };
    let by_hand = |items: &[Value]| -> Vec<Value> {
        let kept = items.iter().filter(|item| !is_replaced(item));
        kept.cloned().collect()
    };
    let mut new = by_hand(&old[..start]);
    new.extend(imported.iter().copied().map(as_written));
    new.extend(by_hand(&old[end..]));
    if new == old {
        return Ok(());
    }
    let value = if new.len() > 1 || (written.is_array() && !new.is_empty()) {
        Some(new.into())
    } else {
        new.pop()
    };
    set(host, &path, value);
    Ok(())
}

/// Returns where the imported values start in a list. `row` has the new cell for each of them.
///
/// They come first, unless a value was added before them. Returns `None` if that seems so and the
/// row has changed too, since the wrong value might then be replaced.
fn find_imported(field: ListField, list: &[Value], row: &[Option<&Value>]) -> Option<usize> {
    let is_in_cell = |cell: &Option<&Value>, item: &Value| {
        cell.is_some_and(|value| is_equal(field, value, item))
    };
    let unchanged_from = |start: usize| {
        let pairs = row.iter().zip(&list[start..]);
        pairs.filter(|(cell, item)| is_in_cell(cell, item)).count()
    };
    let mut first_items = list.iter().take(row.len());
    if first_items.all(|item| row.iter().any(|cell| is_in_cell(cell, item))) {
        return Some(0);
    }
    let later_starts = 1..=list.len().saturating_sub(row.len());
    match later_starts.max_by_key(|start| unchanged_from(*start)) {
        Some(start) if unchanged_from(start) == row.len() => Some(start),
        Some(start) if unchanged_from(start) > unchanged_from(0) => None,
        _ => Some(0),
    }
}

/// Whether two values of the field are the same, however each is spelt.
fn is_equal(field: ListField, a: &Value, b: &Value) -> bool {
    let (Some(a), Some(b)) = (a.as_str(), b.as_str()) else {
        return false;
    };
    let parse = |text| Identifier::parse(field.key(), text).ok();
    a.eq_ignore_ascii_case(b)
        || (field != ListField::Address && parse(a).is_some() && parse(a) == parse(b))
}

fn is_ipv6(address: &Value) -> bool {
    address.as_str().is_some_and(|text| text.contains(':'))
}

fn get<'a>(host: &'a Value, path: &[&str]) -> &'a Value {
    path.iter().fold(host, |value, key| &value[key])
}

/// Sets or removes a field. A mapping that loses its last key is removed too.
fn set(parent: &mut Value, path: &[&str], value: Option<Value>) {
    let Some((key, rest)) = path.split_first() else {
        return;
    };
    if value.is_none() && get(parent, path).is_null() {
        return;
    }
    if !parent.is_object() {
        *parent = Map::new().into();
    }
    let child = &mut parent[key];
    if rest.is_empty() {
        *child = value.unwrap_or_default();
    } else {
        set(child, rest, value);
    }
    let is_empty = child.is_null() || child.as_object().is_some_and(Map::is_empty);
    if is_empty && let Some(members) = parent.as_object_mut() {
        members.remove(*key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_keeps_the_values_that_were_added_by_hand() {
        for (imported, old, row, new) in [
            ("serial serial2", "a b H", "a c", "a c H"),
            ("serial serial2", "H a b", "a b", "H a b"),
            ("serial serial2", "H a b", "a c", "refused"),
            ("serial serial2", "a b H", "b a", "b a H"),
            ("serial serial2", "a b H", "- b", "b H"),
            ("serial serial2", "a b", "c", "c b"),
            ("serial", "a H", "a b", "a b H"),
            ("serial", "a H", "a h", "a H"),
            ("serial", "a H", "a -", "a H"),
            ("serial serial2", "", "a b", "a b"),
            ("", "H", "a", "a H"),
            ("", "H", "-", "H"),
        ] {
            let list = |text: &str| -> Value { text.split_whitespace().collect() };
            let mut host = json!({
                "metadata": {"annotations": {IMPORTED_ANNOTATION: imported}},
                "spec": {"match": {"serial": list(old)}},
            });
            let mut cells = Cells::new();
            for (number, text) in (1..).zip(row.split(' ')) {
                let value = (text != "-").then(|| text.into());
                cells.insert(Column::Item(ListField::Serial, number), value);
            }
            if update(&mut host, &cells).is_err() {
                assert_eq!(new, "refused", "{old}: {row}");
                continue;
            }
            assert_eq!(host["spec"]["match"]["serial"], list(new), "{old}: {row}");
            let once = host.clone();
            update(&mut host, &cells).unwrap();
            assert_eq!(host, once, "{old}: {row}");
        }
    }

    #[test]
    fn a_first_import_replaces_a_typed_address_of_its_family() {
        let mut host = json!({"spec": {"network": {"address": ["10.0.0.1/24", "fd00::1/64"]}}});
        let column = Column::Item(ListField::Address, 1);
        update(&mut host, &[(column, Some("10.0.0.2/24".into()))].into()).unwrap();
        let expected = json!(["10.0.0.2/24", "fd00::1/64"]);
        assert_eq!(host["spec"]["network"]["address"], expected);
    }
}
