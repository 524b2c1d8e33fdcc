//! Writes an Ignition config as a list of `Bytes`, so that its entries can be shared.
//!
//! Entries (files, directories, links and units) are nearly all of a config. Each distinct entry is
//! serialised once, into a buffer. Every pool, spec and Host that has it then gets a slice of that
//! buffer, with a little text of its own between the slices. Entries that are neighbours in a
//! buffer go out as one slice, so a usual config is a handful of pieces.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use serde_json::{Map, Value};

use crate::ignition::{ENTRY_LISTS, EntryIndex};

/// One or more serialised entries, each with a comma before it.
#[derive(Clone)]
struct Slice {
    buffer: Arc<Bytes>,
    range: Range<usize>,
}

impl Slice {
    fn bytes(&self) -> Bytes {
        self.buffer.slice(self.range.clone())
    }

    fn is_followed_by(&self, next: &Self) -> bool {
        Arc::ptr_eq(&self.buffer, &next.buffer) && self.range.end == next.range.start
    }
}

/// The entries that have been serialised so far, by their JSON.
#[derive(Default)]
pub(super) struct EntryStore(HashMap<Bytes, Arc<Slice>>);

impl EntryStore {
    /// Returns a store that has the entries of these configs.
    pub fn sharing<'a>(configs: impl Iterator<Item = &'a Entries>) -> Self {
        let mut store = Self::default();
        // Most configs have the same entries, whose addresses are cheaper to hash than their JSON.
        let mut seen = HashSet::new();
        for slice in configs.flat_map(|entries| &entries.lists).flatten() {
            if seen.insert(Arc::as_ptr(slice)) {
                store.0.insert(slice.bytes(), slice.clone());
            }
        }
        store
    }

    /// Moves the entries out of `config`. Those that the store lacks go into one new buffer.
    pub fn take_entries(&mut self, config: &mut Value) -> Entries {
        let mut json = Vec::new();
        let places = ENTRY_LISTS.map(|(section, list, _)| {
            let items = config
                .get_mut(section)
                .and_then(|section| section.get_mut(list))
                .and_then(Value::as_array_mut);
            let items = items.map(std::mem::take).unwrap_or_default();
            Vec::from_iter(items.iter().map(|entry| self.place(entry, &mut json)))
        });

        let buffer = Arc::new(Bytes::copy_from_slice(&json));
        let mut to_slice = |place| match place {
            Place::Known(slice) => slice,
            Place::New(range) => {
                let buffer = buffer.clone();
                let slice = Arc::new(Slice { buffer, range });
                self.0.insert(slice.bytes(), slice.clone());
                slice
            }
        };
        let lists = places.map(|list| list.into_iter().map(&mut to_slice).collect());
        Entries { lists }
    }

    /// Finds an entry in the store, or else appends it to `json`.
    fn place(&self, entry: &Value, json: &mut Vec<u8>) -> Place {
        let start = json.len();
        json.push(b',');
        append_json(json, entry);
        match self.0.get(&json[start..]) {
            Some(slice) => {
                json.truncate(start);
                Place::Known(slice.clone())
            }
            None => Place::New(start..json.len()),
        }
    }
}

enum Place {
    Known(Arc<Slice>),
    /// In the buffer that is being written.
    New(Range<usize>),
}

/// The entries of one pool in one spec, already serialised.
pub(super) struct Entries {
    /// One slice for each entry of each of the `ENTRY_LISTS`.
    lists: [Box<[Arc<Slice>]>; ENTRY_LISTS.len()],
}

impl Entries {
    /// The number of entries in each list.
    pub fn counts(&self) -> [usize; ENTRY_LISTS.len()] {
        self.lists.each_ref().map(|list| list.len())
    }

    /// Writes `config` as JSON. Each of its lists starts with these entries, less the `omitted`
    /// ones, and goes on with the entries that `config` has itself.
    pub fn write_config(&self, mut config: Value, omitted: &BTreeSet<EntryIndex>) -> Vec<Bytes> {
        let mut shared = Vec::new();
        for (number, (section, list, _)) in ENTRY_LISTS.into_iter().enumerate() {
            let slices = self.slices(number, omitted);
            if slices.is_empty() {
                continue;
            }
            if config[section][list].is_null() {
                config[section][list] = Value::Array(Vec::new());
            }
            shared.push(SharedList {
                path: [section, list],
                slices,
            });
        }
        let mut writer = Writer::default();
        writer.write_value(&config, &[], &shared);
        writer.finish()
    }

    /// The entries of one list, separated by commas, in as few slices as possible.
    fn slices(&self, list: usize, omitted: &BTreeSet<EntryIndex>) -> Vec<Bytes> {
        let mut runs: Vec<Slice> = Vec::new();
        for (index, slice) in self.lists[list].iter().enumerate() {
            if omitted.contains(&EntryIndex { list, index }) {
                continue;
            }
            match runs.last_mut() {
                Some(run) if run.is_followed_by(slice) => run.range.end = slice.range.end,
                _ => runs.push(Slice::clone(slice)),
            }
        }
        // The first entry of a list goes without its comma.
        if let Some(first) = runs.first_mut() {
            first.range.start += 1;
        }
        runs.iter().map(Slice::bytes).collect()
    }
}

/// Serialised entries, and the list at whose start they belong.
struct SharedList {
    path: [&'static str; 2],
    slices: Vec<Bytes>,
}

/// Writes compact JSON, byte for byte as serde_json does, but as a list of pieces.
#[derive(Default)]
struct Writer {
    pieces: Vec<Bytes>,
    /// The text written since the last shared slice.
    text: Vec<u8>,
}

impl Writer {
    /// `path` has the keys that lead to `value`.
    fn write_value(&mut self, value: &Value, path: &[&str], shared: &[SharedList]) {
        match (
            value,
            shared.iter().find(|list| list.path.starts_with(path)),
        ) {
            (Value::Object(members), Some(_)) => self.write_object(members, path, shared),
            (Value::Array(items), Some(list)) => self.write_list(&list.slices, items),
            _ => append_json(&mut self.text, value),
        }
    }

    fn write_object(&mut self, members: &Map<String, Value>, path: &[&str], shared: &[SharedList]) {
        self.text.push(b'{');
        for (index, (key, member)) in members.iter().enumerate() {
            if index > 0 {
                self.text.push(b',');
            }
            append_json(&mut self.text, &Value::from(key.as_str()));
            self.text.push(b':');
            self.write_value(member, &[path, &[key.as_str()]].concat(), shared);
        }
        self.text.push(b'}');
    }

    /// `slices` must not be empty.
    fn write_list(&mut self, slices: &[Bytes], further_items: &[Value]) {
        self.text.push(b'[');
        self.pieces.push(std::mem::take(&mut self.text).into());
        self.pieces.extend_from_slice(slices);
        for item in further_items {
            self.text.push(b',');
            append_json(&mut self.text, item);
        }
        self.text.push(b']');
    }

    fn finish(mut self) -> Vec<Bytes> {
        self.pieces.push(self.text.into());
        self.pieces
    }
}

fn append_json(text: &mut Vec<u8>, value: &Value) {
    serde_json::to_writer(text, value).expect("a Value can always be written to memory");
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn config(paths: &[&str]) -> Value {
        let files: Vec<Value> = paths.iter().map(|path| json!({"path": path})).collect();
        json!({
            "ignition": {"version": "3.2.0"},
            "storage": {"disks": [{"device": "/dev/\"a\""}], "files": files, "links": []},
            "systemd": {"units": [{"name": "a.service"}]},
        })
    }

    fn text(pieces: &[Bytes]) -> String {
        String::from_utf8(pieces.concat()).unwrap()
    }

    #[test]
    fn configs_are_written_as_serde_json_writes_them_and_share_their_entries() {
        let originals = [config(&["/a", "/b", "/c"]), config(&["/a", "/x", "/c"])];
        let [mut first, mut second] = originals.clone();
        let of_first = EntryStore::default().take_entries(&mut first);
        let of_second = EntryStore::sharing([&of_first].into_iter()).take_entries(&mut second);
        let address = |entries: &Entries, index: usize| entries.lists[0][index].bytes().as_ptr();
        assert_eq!(address(&of_first, 2), address(&of_second, 2));

        let written = [(first, of_first), (second, of_second)]
            .map(|(config, entries)| entries.write_config(config, &BTreeSet::new()));
        assert_eq!(text(&written[0]), originals[0].to_string());
        assert_eq!(text(&written[1]), originals[1].to_string());
        assert_eq!(written[0].len(), 5, "each list is one slice");
    }

    #[test]
    fn any_entries_can_be_omitted_and_further_ones_follow_the_rest() {
        let paths = ["/a", "/b", "/c"];
        let entries = EntryStore::default().take_entries(&mut config(&paths));

        for omitted in [&[][..], &[0], &[1], &[2], &[0, 2], &[0, 1, 2]] {
            let slots = omitted.iter().map(|&index| EntryIndex { list: 0, index });
            let mut further = config(&["/z"]);
            further.as_object_mut().unwrap().remove("systemd");
            let written = entries.write_config(further, &slots.collect());

            let kept = (0..paths.len()).filter(|index| !omitted.contains(index));
            let expected: Vec<&str> = kept.map(|index| paths[index]).chain(["/z"]).collect();
            assert_eq!(text(&written), config(&expected).to_string());
        }
    }
}
