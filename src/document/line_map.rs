//! The line of each field of a document, kept for diagnostics after the text is gone.

use super::{DocNode, Step};

/// Takes the place of a key for an item of a list.
const ITEM: &str = "";

/// The line of one value, and the lines of the fields or items inside it.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct LineMap {
    pub line: u32,
    /// The value is a `|` block, whose text starts on the next line.
    is_block: bool,
    /// The fields by their keys, or the items, in the order written. If a key is repeated, the last
    /// one counts. A server keeps a map for each Host, so this list has no spare capacity.
    children: Box<[(&'static str, LineMap)]>,
}

impl LineMap {
    /// Returns the map of a value on this line that has nothing inside it.
    pub fn at(line: u32) -> Self {
        Self {
            line,
            ..Self::default()
        }
    }

    /// Returns the map of a node, without what is inside it.
    pub(super) fn of(node: &DocNode<'_>) -> Self {
        Self {
            is_block: node.is_block,
            ..Self::at(node.line)
        }
    }

    pub(super) fn set_fields(&mut self, fields: Vec<(&'static str, Self)>) {
        self.children = fields.into();
    }

    pub(super) fn set_items(&mut self, items: Vec<Self>) {
        self.children = items.into_iter().map(|item| (ITEM, item)).collect();
    }

    /// Returns the line of a field. If the field was not written, its nearest parent's line.
    pub fn line_of(&self, path: &[Step]) -> u32 {
        self.nearest(path).line
    }

    /// Whether the field is a `|` block, whose text starts on the line after the field's.
    pub fn is_block(&self, path: &[Step]) -> bool {
        self.nearest(path).is_block
    }

    /// Whether the field was written.
    pub fn has(&self, path: &[Step]) -> bool {
        let Some((step, rest)) = path.split_first() else {
            return true;
        };
        self.child(step).is_some_and(|child| child.has(rest))
    }

    fn nearest(&self, path: &[Step]) -> &Self {
        let Some((step, rest)) = path.split_first() else {
            return self;
        };
        self.child(step).map_or(self, |child| child.nearest(rest))
    }

    fn child(&self, step: &Step) -> Option<&Self> {
        match step {
            Step::Key(key) => Some(&self.children[self.position_of(key)?].1),
            Step::Index(index) => self.item(*index),
        }
    }

    fn item(&self, index: usize) -> Option<&Self> {
        let (key, item) = self.children.get(index)?;
        (*key == ITEM).then_some(item)
    }

    /// Returns the map at a dotted path such as `storage.files`, and adds it if it is missing.
    pub fn field_mut(&mut self, dotted_keys: &'static str) -> &mut Self {
        let mut current = self;
        for key in dotted_keys.split('.') {
            let position = current.position_of(key).unwrap_or(current.children.len());
            if position == current.children.len() {
                let mut fields = std::mem::take(&mut current.children).into_vec();
                fields.push((key, Self::at(current.line)));
                current.set_fields(fields);
            }
            current = &mut current.children[position].1;
        }
        current
    }

    /// Rearranges the items to match a list that was rebuilt from the items at these positions.
    pub fn keep_items(&mut self, positions: impl Iterator<Item = usize>) {
        let item = |position| self.item(position).cloned().unwrap_or(Self::at(self.line));
        self.set_items(positions.map(item).collect());
    }

    fn position_of(&self, key: &str) -> Option<usize> {
        self.children.iter().rposition(|(name, _)| *name == key)
    }
}
