//! The lines of a document's fields, kept after its text is gone.

use super::Step;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct LineMap {
    pub line: u32,
    pub(super) fields: Vec<(&'static str, LineMap)>,
    pub(super) items: Vec<LineMap>,
}

impl LineMap {
    pub fn at(line: u32) -> Self {
        Self {
            line,
            ..Self::default()
        }
    }

    /// The line of a field, or of the nearest thing around it that was written.
    pub fn line_of(&self, path: &[Step]) -> u32 {
        let child = match path.first() {
            Some(Step::Key(key)) => self
                .fields
                .iter()
                .rfind(|(name, _)| name == key)
                .map(|(_, child)| child),
            Some(Step::Index(index)) => self.items.get(*index),
            None => None,
        };
        child.map_or(self.line, |child| child.line_of(&path[1..]))
    }

    /// Whether a field was written.
    pub fn has(&self, path: &[Step]) -> bool {
        let Some((Step::Key(key), rest)) = path.split_first() else {
            return path.is_empty();
        };
        self.fields
            .iter()
            .any(|(name, child)| name == key && child.has(rest))
    }

    /// The outline below keys with dots between them, made if it is missing.
    pub fn field_mut(&mut self, keys: &'static str) -> &mut Self {
        keys.split('.').fold(self, |outline, key| {
            let position = outline
                .fields
                .iter()
                .rposition(|(name, _)| *name == key)
                .unwrap_or_else(|| {
                    outline.fields.push((key, Self::at(outline.line)));
                    outline.fields.len() - 1
                });
            &mut outline.fields[position].1
        })
    }

    /// Follows a list that was rebuilt from the items at these positions.
    pub fn keep_items(&mut self, positions: impl Iterator<Item = usize>) {
        let kept = positions.map(|position| self.items.get(position).cloned().unwrap_or_default());
        self.items = kept.collect();
    }
}
