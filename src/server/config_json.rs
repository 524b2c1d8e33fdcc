//! Writes an Ignition config as a list of `Bytes`, so that its entries can be shared.
//!
//! Entries (files, directories, links and units) are nearly all of a config. A pool's entries are
//! serialised into one buffer, each distinct entry once. Every spec of the pool, and every Host in
//! it, then gets slices of that buffer with a little text of its own between them. Entries that
//! are neighbours in the buffer go out as one slice, so a usual config is a handful of pieces.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use bytes::Bytes;
use serde_json::{Map, Value};

use crate::ignition::{ENTRY_LISTS, EntryIndex};

/// For each of the `ENTRY_LISTS`, where its entries are in the buffer. A range starts with a comma.
pub(super) type EntryRanges = [Vec<Range<usize>>; ENTRY_LISTS.len()];

/// Collects the entries of all of a pool's specs.
#[derive(Default)]
pub(super) struct EntryBuffer {
    json: Vec<u8>,
    known: HashMap<Vec<u8>, Range<usize>>,
}

impl EntryBuffer {
    /// Moves the entries out of `config`, and returns where they are in the buffer.
    pub fn take_entries(&mut self, config: &mut Value) -> EntryRanges {
        ENTRY_LISTS.map(|(section, list, _)| {
            let items = config
                .get_mut(section)
                .and_then(|section| section.get_mut(list))
                .and_then(Value::as_array_mut);
            let items = items.map(std::mem::take).unwrap_or_default();
            items.iter().map(|entry| self.add(entry)).collect()
        })
    }

    fn add(&mut self, entry: &Value) -> Range<usize> {
        let mut json = vec![b','];
        append_json(&mut json, entry);
        let range = self.known.entry(json).or_insert_with_key(|json| {
            let start = self.json.len();
            self.json.extend_from_slice(json);
            start..self.json.len()
        });
        range.clone()
    }

    pub fn finish(self) -> Bytes {
        self.json.into_boxed_slice().into()
    }
}

/// The entries of one pool in one spec, already serialised.
pub(super) struct Entries {
    /// The finished `EntryBuffer`.
    pub buffer: Bytes,
    pub ranges: EntryRanges,
}

impl Entries {
    /// The number of entries in each list.
    pub fn counts(&self) -> [usize; ENTRY_LISTS.len()] {
        self.ranges.each_ref().map(Vec::len)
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
        let mut runs: Vec<Range<usize>> = Vec::new();
        for (index, range) in self.ranges[list].iter().enumerate() {
            if omitted.contains(&EntryIndex { list, index }) {
                continue;
            }
            match runs.last_mut() {
                Some(run) if run.end == range.start => run.end = range.end,
                Some(_) => runs.push(range.clone()),
                // The first entry of a list goes without its comma.
                None => runs.push(range.start + 1..range.end),
            }
        }
        runs.into_iter().map(|run| self.buffer.slice(run)).collect()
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
        let mut buffer = EntryBuffer::default();
        let taken = originals.clone().map(|mut config| {
            let ranges = buffer.take_entries(&mut config);
            (config, ranges)
        });
        let buffer = buffer.finish();
        assert_eq!(text(std::slice::from_ref(&buffer)).matches("/a").count(), 1);

        let written = taken.map(|(config, ranges)| {
            let buffer = buffer.clone();
            Entries { buffer, ranges }.write_config(config, &BTreeSet::new())
        });
        assert_eq!(text(&written[0]), originals[0].to_string());
        assert_eq!(text(&written[1]), originals[1].to_string());
        assert_eq!(written[0].len(), 5, "each list is one slice");
    }

    #[test]
    fn any_entries_can_be_omitted_and_further_ones_follow_the_rest() {
        let paths = ["/a", "/b", "/c"];
        let mut buffer = EntryBuffer::default();
        let ranges = buffer.take_entries(&mut config(&paths));
        let buffer = buffer.finish();
        let entries = Entries { buffer, ranges };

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
