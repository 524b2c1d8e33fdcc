//! Holds the source tree to the layers that `docs/architecture.md` describes.

use std::fs;
use std::path::{Path, PathBuf};

/// Each module may use only those before it.
const LAYERS: &str = "document ignition butane model render plan rollout lifecycle boot \
                      api generate manifests sys tls http k8s store secrets bmc source status \
                      server controller agent install inspect cli";
const LAST_PURE: &str = "boot";
const LAST_WITHOUT_ASYNC: &str = "manifests";
/// Modules that must not use one another.
const PROGRAMS: [&str; 3] = ["server", "controller", "agent"];

fn position(module: &str) -> Option<usize> {
    LAYERS.split_whitespace().position(|layer| layer == module)
}

fn rust_files(path: &Path) -> Vec<PathBuf> {
    if path.is_dir() {
        let entries = fs::read_dir(path).unwrap();
        return entries
            .flat_map(|entry| rust_files(&entry.unwrap().path()))
            .collect();
    }
    let is_rust = path.extension().is_some_and(|extension| extension == "rs");
    if is_rust {
        vec![path.to_owned()]
    } else {
        Vec::new()
    }
}

/// Returns a file's text without its comments and its unit tests.
fn product_code(text: &str) -> String {
    let before_tests = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let lines = before_tests
        .lines()
        .filter(|line| !line.trim_start().starts_with("//"));
    lines.collect::<Vec<_>>().join("\n")
}

/// Returns the modules named after `crate::`, alone or in braces.
fn used_modules(code: &str) -> Vec<&str> {
    let mut modules = Vec::new();
    for after_crate in code.split("crate::").skip(1) {
        let paths = match after_crate.strip_prefix('{') {
            Some(group) => group.split(';').next().unwrap().split(',').collect(),
            None => vec![after_crate],
        };
        for path in paths {
            let mut words = path
                .trim()
                .split(|c: char| !c.is_alphanumeric() && c != '_');
            modules.extend(words.next());
        }
    }
    modules
}

/// Returns what is wrong with this code in this module.
fn violations(module: &str, code: &str) -> Vec<String> {
    let layer = position(module).unwrap_or_else(|| panic!("`{module}` has no layer"));
    let mut found = Vec::new();
    for used in used_modules(code) {
        let is_other_program =
            used != module && PROGRAMS.contains(&used) && PROGRAMS.contains(&module);
        if is_other_program || position(used).is_some_and(|used| used > layer) {
            found.push(format!("uses {used}"));
        }
    }
    let mut forbidden = Vec::new();
    if Some(layer) <= position(LAST_PURE) {
        forbidden.extend(["std::fs", "std::process", "TcpStream", "::now()", "kube::"]);
    }
    if Some(layer) <= position(LAST_WITHOUT_ASYNC) {
        forbidden.extend(["tokio::", "axum::", "kube::Api", "kube::Client"]);
    }
    if module != "cli" {
        forbidden.push("clap::");
    }
    if !["api", "install", "cli"].contains(&module) {
        forbidden.extend(["Dialect::Lite", "Dialect::OpenShift"]);
    }
    for text in forbidden {
        if code.contains(text) {
            found.push(format!("has `{text}`"));
        }
    }
    found
}

#[test]
fn every_module_keeps_to_its_layer() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = rust_files(&source);
    assert!(files.len() > 100, "the sources were not found");
    let mut found = Vec::new();
    for file in files {
        let relative = file.strip_prefix(&source).unwrap().with_extension("");
        let parts: Vec<&str> = relative.iter().map(|part| part.to_str().unwrap()).collect();
        if ["lib", "main", "fuzz"].contains(&parts[0]) || parts.contains(&"tests") {
            continue;
        }
        let code = product_code(&fs::read_to_string(&file).unwrap());
        for violation in violations(parts[0], &code) {
            found.push(format!("src/{}.rs {violation}", relative.display()));
        }
    }
    assert!(found.is_empty(), "{}", found.join("\n"));
}

#[test]
fn each_kind_of_violation_is_found() {
    for (module, code, expected) in [
        ("model", "use crate::api::Kind;", "uses api"),
        (
            "model",
            "use crate::{\n    ignition,\n    plan::Plan,\n};",
            "uses plan",
        ),
        ("agent", "crate::server::run()", "uses server"),
        ("rollout", "Timestamp::now()", "has `::now()`"),
        ("manifests", "tokio::spawn(task)", "has `tokio::`"),
        ("server", "#[derive(clap::Args)]", "has `clap::`"),
        (
            "controller",
            "dialect == Dialect::Lite",
            "has `Dialect::Lite`",
        ),
    ] {
        assert_eq!(violations(module, code), [expected]);
    }
}
