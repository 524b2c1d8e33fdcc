//! Joins what one machine gets with the ready bytes of its pool.
//!
//! Only the entries that it changes are written anew. The pool's other files and units are sent as they lie.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use serde_json::Value;
use serde_json::value::RawValue;

use super::body::{Body, Encoded};
use crate::boot::provisioned::{self, ProvisionedRecord};
use crate::document::{Level, Report};
use crate::ignition::{self, LONG_LISTS, Slot, Spec, Stage, TooOld};
use crate::model::{Content, HostOverlay, Rendered};
use crate::render::host::{PathIndex, merge_overlay};

/// Stands for the pool's items in a list. No entry is a mere text.
const MARK: &str = "the pool's";

pub(super) struct Joinery {
    rendered: Arc<Rendered>,
    pub excerpts: PathIndex,
    /// By spec, where each item of each long list lies in the pool's body.
    places: Vec<Option<[Vec<Range<u32>>; 4]>>,
}

pub(super) enum Misfit {
    TooOld(TooOld),
    /// An entry of the config is in the way of what the server adds.
    Clash(String),
}

impl Joinery {
    pub fn of(rendered: Arc<Rendered>, by_spec: &[Result<Body, String>]) -> Self {
        let config = rendered.ignition();
        // The record follows the files.
        let counts = [
            config.files().len() + 1,
            config.directories().len(),
            config.links().len(),
            config.units().len(),
        ];
        // Spec 2.2 spreads one entry over several, by the filesystems that the whole config has.
        let of_spec = |(spec, body): (&Spec, &Result<Body, String>)| {
            let places = places(
                &body
                    .as_ref()
                    .ok()
                    .filter(|_| *spec != Spec::V2_2)?
                    .plain
                    .whole(),
            )?;
            Some(places).filter(|places| places.iter().map(Vec::len).eq(counts))
        };
        let places = Spec::ALL.iter().zip(by_spec).map(of_spec).collect();
        Self {
            excerpts: PathIndex::of(rendered.clone()),
            rendered,
            places,
        }
    }

    /// All but the files and units, as one machine has it.
    pub fn outline(&self, part: Option<&HostOverlay>) -> Content {
        part.into_iter()
            .fold(self.excerpts.excerpt(&BTreeSet::new()), merge_overlay)
    }

    /// Users' entries win over the additions.
    pub fn join(
        &self,
        (spec, pools): (Spec, &Encoded),
        part: Option<&HostOverlay>,
        mut config: ignition::Config,
    ) -> Result<Encoded, Misfit> {
        let mut near = self.excerpts.overlapping(&config);
        let may_clash = !near.is_empty();
        near.extend(
            part.into_iter()
                .flat_map(|part| self.excerpts.overlapping(&part.config.content.ignition)),
        );
        let excerpt = part
            .into_iter()
            .fold(self.excerpts.excerpt(&near), merge_overlay);
        let record = part.map(|part| provisioned::of_host(&self.rendered, part, &excerpt));
        let places = self.places[spec as usize].as_ref();
        match places {
            Some(_) => config.absorb(&excerpt.ignition),
            None => {
                let whole = part
                    .into_iter()
                    .fold(self.rendered.content.clone(), merge_overlay);
                config
                    .absorb(&ProvisionedRecord::of(&self.rendered).added_to(&whole.ignition, spec));
            }
        }
        config.files_mut().extend(record);
        if may_clash {
            let mut report = Report::default();
            config.validate(Stage::Merged, &mut report);
            let error = report
                .findings
                .into_iter()
                .find(|finding| finding.level != Level::Warning);
            error.map_or(Ok(()), |error| Err(Misfit::Clash(error.message)))?;
        }
        let value = config.to_value(spec).map_err(Misfit::TooOld)?;
        Ok(match places {
            Some(places) => spliced(value, pools, places, &near),
            None => pools.derived(ignition::compact(&value).into(), |own| vec![own]),
        })
    }
}

fn places(text: &[u8]) -> Option<[Vec<Range<u32>>; 4]> {
    type Members<'a> = HashMap<&'a str, &'a RawValue>;
    let sections: Members<'_> = serde_json::from_slice(text).ok()?;
    Some(LONG_LISTS.map(|(section, list, _)| {
        let items = || {
            let lists: Members<'_> = serde_json::from_str(sections.get(section)?.get()).ok()?;
            serde_json::from_str::<Vec<&RawValue>>(lists.get(list)?.get()).ok()
        };
        let place = |item: &RawValue| {
            let start = item.get().as_ptr().addr() - text.as_ptr().addr();
            start as u32..(start + item.get().len()) as u32
        };
        items().unwrap_or_default().into_iter().map(place).collect()
    }))
}

fn spliced(
    mut own: Value,
    pools: &Encoded,
    places: &[Vec<Range<u32>>; 4],
    replaced: &BTreeSet<Slot>,
) -> Encoded {
    let mut kept = Vec::new();
    for (number, ((section, list, _), places)) in LONG_LISTS.iter().zip(places).enumerate() {
        let gaps = replaced
            .iter()
            .filter(|slot| slot.list == number)
            .map(|slot| slot.index)
            .chain([places.len()]);
        let runs = gaps
            .scan(0, |start, gap| Some(std::mem::replace(start, gap + 1)..gap))
            .filter(|run| !run.is_empty());
        let runs: Vec<_> = runs
            .map(|run| places[run.start].start as usize..places[run.end - 1].end as usize)
            .collect();
        if !runs.is_empty() {
            let items = &mut own[section][list];
            *items = [MARK.into()]
                .into_iter()
                .chain(items.as_array_mut().map(std::mem::take).unwrap_or_default())
                .collect();
            kept.push((format!(r#""{list}":["{MARK}""#), runs));
        }
    }
    // Within a text, these quotes would be escaped.
    let text = ignition::compact(&own);
    let mut marks: Vec<_> = kept
        .iter()
        .filter_map(|(mark, runs)| Some((text.find(mark)? + mark.len(), runs)))
        .collect();
    marks.sort_by_key(|(end, _)| *end);
    pools.derived(text.into(), |own| {
        let mut pieces = Vec::new();
        let mut start = 0;
        for (end, runs) in marks {
            pieces.push(own.slice(start..end - MARK.len() - 2));
            for (index, run) in runs.iter().enumerate() {
                pieces.extend((index > 0).then_some(Bytes::from_static(b",")));
                pieces.extend(pools.slice(run.clone()));
            }
            start = end;
        }
        pieces.push(own.slice(start..));
        pieces
    })
}
