//! Errors and warnings about manifests. They name places and never quote contents.

use std::collections::HashSet;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

/// One error or warning: what is wrong, where, and what to do.
///
/// It prints as a compiler's does, on several lines. The alternate form, `{:#}`, is one line.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Diagnostic {
    pub(crate) is_error: bool,
    pub(crate) message: String,
    pub(crate) help: String,
    /// The first is where the fault is; the others take part in it.
    pub(crate) places: Vec<Location>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Location {
    pub file: Option<Arc<Path>>,
    pub line: Option<u32>,
    pub kind: &'static str,
    pub name: String,
    pub field: String,
    /// The file, unit or other entry that the field belongs to.
    pub entry: Option<String>,
}

impl Diagnostic {
    pub(crate) fn error(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self {
            is_error: true,
            message: message.into(),
            help: help.into(),
            places: Vec::new(),
        }
    }

    pub(crate) fn warning(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self {
            is_error: false,
            ..Self::error(message, help)
        }
    }

    pub(crate) fn into_error(self) -> Self {
        Self {
            is_error: true,
            ..self
        }
    }

    pub(crate) fn at(mut self, place: Location) -> Self {
        self.places.push(place);
        self
    }

    /// An error stops a render; a warning does not.
    pub fn is_error(&self) -> bool {
        self.is_error
    }

    /// What is wrong.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// What to do about it.
    pub fn help(&self) -> &str {
        &self.help
    }

    /// The file that holds the fault.
    pub fn file(&self) -> Option<&Path> {
        self.places.first()?.file.as_deref()
    }

    /// The line in that file, counted from 1.
    pub fn line(&self) -> Option<u32> {
        self.places.first()?.line
    }

    /// The name of the config or pool.
    pub fn object(&self) -> Option<&str> {
        Some(self.places.first()?.name.as_str()).filter(|name| !name.is_empty())
    }

    /// The path of the field, such as `spec.config.storage.files[0].mode`.
    pub fn field(&self) -> Option<&str> {
        Some(self.places.first()?.field.as_str()).filter(|field| !field.is_empty())
    }
}

impl Location {
    pub fn in_file(file: &Arc<Path>, line: Option<u32>) -> Self {
        Self {
            file: Some(file.clone()),
            line,
            ..Self::default()
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let file = self
            .file
            .as_ref()
            .map(|file| file.display().to_string().replace(char::is_control, "?"));
        let position = file.map(|file| {
            self.line
                .map_or_else(|| file.clone(), |line| format!("{file}:{line}"))
        });
        let object = (!self.kind.is_empty()).then(|| {
            format!("{} {}", self.kind, self.name.escape_debug())
                .trim_end()
                .to_owned()
        });
        let field = (!self.field.is_empty()).then(|| self.field.clone());
        f.write_str(
            &[position, object, field]
                .into_iter()
                .flatten()
                .collect::<Vec<_>>()
                .join(": "),
        )?;
        self.entry
            .iter()
            .try_for_each(|entry| write!(f, " ({entry})"))
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if f.alternate() {
            let places: Vec<String> = self.places.iter().map(Location::to_string).collect();
            let colon = if places.is_empty() { "" } else { ": " };
            return write!(
                f,
                "{}{colon}{}; {}",
                places.join(" and "),
                self.message,
                self.help
            );
        }
        writeln!(
            f,
            "{}: {}",
            if self.is_error { "error" } else { "warning" },
            self.message
        )?;
        self.places
            .iter()
            .try_for_each(|place| writeln!(f, "  --> {place}"))?;
        write!(f, "  help: {}", self.help)
    }
}

/// All that one run found. As an error, it holds at least one [`Diagnostic`] that is an error.
#[derive(Debug, Clone, Default, PartialEq, Eq, thiserror::Error)]
pub struct Diagnostics(Vec<Diagnostic>);

impl Diagnostics {
    /// Each diagnostic, in the order of files and lines.
    pub fn iter(&self) -> impl Iterator<Item = &Diagnostic> {
        self.0.iter()
    }

    pub(crate) fn errors(&self) -> impl Iterator<Item = &Diagnostic> {
        self.iter().filter(|diagnostic| diagnostic.is_error)
    }

    pub(crate) fn has_errors(&self) -> bool {
        self.errors().next().is_some()
    }

    /// Sorted, and without repeats.
    pub(crate) fn of(all: impl IntoIterator<Item = Diagnostic>) -> Self {
        let mut seen = HashSet::new();
        let mut all: Vec<_> = all
            .into_iter()
            .filter(|diagnostic| seen.insert(diagnostic.clone()))
            .collect();
        all.sort_by(|a, b| (a.file(), a.line()).cmp(&(b.file(), b.line())));
        Self(all)
    }

    /// One line: the first error, and how many more there are.
    pub(crate) fn summary(&self) -> String {
        match (self.errors().next(), self.errors().count()) {
            (None, _) => String::new(),
            (Some(first), 1) => format!("{first:#}"),
            (Some(first), count) => format!("{first:#} (and {} more)", count - 1),
        }
    }
}

impl From<Diagnostic> for Diagnostics {
    fn from(diagnostic: Diagnostic) -> Self {
        Self(vec![diagnostic])
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            &self
                .iter()
                .map(Diagnostic::to_string)
                .collect::<Vec<_>>()
                .join("\n\n"),
        )
    }
}
