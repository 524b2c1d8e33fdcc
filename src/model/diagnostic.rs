//! Errors and warnings about manifests. They say where the problem is, and never quote file
//! contents.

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
    /// The first location is where the problem is. Any others are involved in it.
    pub(crate) locations: Vec<Location>,
}

/// A place in a manifest. The parts that are not known are `None` or empty.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Location {
    pub file: Option<Arc<Path>>,
    pub line: Option<u32>,
    /// The kind of the object.
    pub kind: &'static str,
    /// The name of the object.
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
            locations: Vec::new(),
        }
    }

    pub(crate) fn warning(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self {
            is_error: false,
            ..Self::error(message, help)
        }
    }

    /// Turns a warning into an error.
    pub(crate) fn into_error(self) -> Self {
        Self {
            is_error: true,
            ..self
        }
    }

    /// Adds a location.
    pub(crate) fn at(mut self, location: Location) -> Self {
        self.locations.push(location);
        self
    }

    /// Whether this is an error, which stops a render, rather than a warning, which does not.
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

    /// The file that has the problem.
    pub fn file(&self) -> Option<&Path> {
        self.locations.first()?.file.as_deref()
    }

    /// The line in that file, counted from 1.
    pub fn line(&self) -> Option<u32> {
        self.locations.first()?.line
    }

    /// The name of the config or pool.
    pub fn object(&self) -> Option<&str> {
        let name = self.locations.first()?.name.as_str();
        (!name.is_empty()).then_some(name)
    }

    /// The path of the field, such as `spec.config.storage.files[0].mode`.
    pub fn field(&self) -> Option<&str> {
        let field = self.locations.first()?.field.as_str();
        (!field.is_empty()).then_some(field)
    }
}

impl Location {
    /// Returns a location in a file, outside any object.
    pub fn in_file(file: &Arc<Path>, line: Option<u32>) -> Self {
        Self {
            file: Some(file.clone()),
            line,
            ..Self::default()
        }
    }
}

/// Prints `file:line: Kind name: field (entry)`, without the parts that are not known.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts = Vec::new();
        if let Some(file) = &self.file {
            let file = file.display().to_string().replace(char::is_control, "?");
            match self.line {
                Some(line) => parts.push(format!("{file}:{line}")),
                None => parts.push(file),
            }
        }
        if !self.kind.is_empty() {
            let object = format!("{} {}", self.kind, self.name.escape_debug());
            parts.push(object.trim_end().to_owned());
        }
        if !self.field.is_empty() {
            parts.push(self.field.clone());
        }
        f.write_str(&parts.join(": "))?;
        if let Some(entry) = &self.entry {
            write!(f, " ({entry})")?;
        }
        Ok(())
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let locations: Vec<String> = self.locations.iter().map(Location::to_string).collect();
        if f.alternate() {
            if !locations.is_empty() {
                write!(f, "{}: ", locations.join(" and "))?;
            }
            return write!(f, "{}; {}", self.message, self.help);
        }
        let severity = if self.is_error { "error" } else { "warning" };
        writeln!(f, "{severity}: {}", self.message)?;
        for location in locations {
            writeln!(f, "  --> {location}")?;
        }
        write!(f, "  help: {}", self.help)
    }
}

/// All the diagnostics of one run. When returned as an error, at least one [`Diagnostic`] is an
/// error.
#[derive(Debug, Clone, Default, PartialEq, Eq, thiserror::Error)]
pub struct Diagnostics(Vec<Diagnostic>);

impl Diagnostics {
    /// Returns each diagnostic, sorted by file and line.
    pub fn iter(&self) -> impl Iterator<Item = &Diagnostic> {
        self.0.iter()
    }

    pub(crate) fn errors(&self) -> impl Iterator<Item = &Diagnostic> {
        self.iter().filter(|diagnostic| diagnostic.is_error)
    }

    pub(crate) fn has_errors(&self) -> bool {
        self.errors().next().is_some()
    }

    /// Collects diagnostics, sorted by file and line, and without repeats.
    pub(crate) fn new(diagnostics: impl IntoIterator<Item = Diagnostic>) -> Self {
        let mut seen = HashSet::new();
        let mut unique = Vec::new();
        for diagnostic in diagnostics {
            let is_new = seen.insert(diagnostic.clone());
            if is_new {
                unique.push(diagnostic);
            }
        }
        unique.sort_by(|a, b| (a.file(), a.line()).cmp(&(b.file(), b.line())));
        Self(unique)
    }

    /// Adds more diagnostics. The whole stays sorted and without repeats.
    pub(crate) fn add_all(&mut self, more: impl IntoIterator<Item = Diagnostic>) {
        let existing = std::mem::take(&mut self.0);
        *self = Self::new(existing.into_iter().chain(more));
    }

    /// Returns one line with the first error, and how many more there are.
    pub(crate) fn summary(&self) -> String {
        let mut errors = self.errors();
        let Some(first) = errors.next() else {
            return String::new();
        };
        match errors.count() {
            0 => format!("{first:#}"),
            more => format!("{first:#} (and {more} more)"),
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
        let texts: Vec<String> = self.iter().map(Diagnostic::to_string).collect();
        f.write_str(&texts.join("\n\n"))
    }
}
