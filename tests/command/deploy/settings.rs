//! The chart's values that decide which lines `install` prints, and conditions on those values.

use std::collections::BTreeSet;
use std::ops::Range;

use serde_json::Value;

/// A flag of `install`, and the value with the same name.
pub struct Setting {
    pub name: String,
    /// The flag's possible values. It is empty for a flag that is either given or not.
    pub words: Vec<String>,
}

/// An index for each setting: into its words, or else 0 for off and 1 for on.
pub type Combination = Vec<usize>;

/// Every combination that has, for each setting, one of the listed indices.
type Product = Vec<BTreeSet<usize>>;

impl Setting {
    /// Reads the setting from the chart's `values.schema.json`.
    pub fn from_schema(name: &str, schema: &Value) -> Self {
        let words = serde_json::from_value(schema["enum"].clone()).unwrap_or_default();
        Self {
            name: name.to_owned(),
            words,
        }
    }

    fn choices(&self) -> usize {
        if self.words.is_empty() {
            2
        } else {
            self.words.len()
        }
    }

    /// Returns the template's test for these indices, or None if every index is among them.
    fn test(&self, indices: &BTreeSet<usize>) -> Option<String> {
        let value = format!(".Values.{}", self.name);
        if indices.len() == self.choices() {
            None
        } else if !self.words.is_empty() {
            let quote = |index: &usize| format!("\"{}\"", self.words[*index]);
            let words = Vec::from_iter(indices.iter().map(quote));
            Some(format!("eq {value} {}", words.join(" ")))
        } else if indices.contains(&1) {
            Some(value)
        } else {
            Some(format!("not {value}"))
        }
    }
}

pub fn all_combinations(settings: &[Setting]) -> Vec<Combination> {
    let mut combinations = vec![Vec::new()];
    for setting in settings {
        let mut longer = Vec::new();
        for start in &combinations {
            for index in 0..setting.choices() {
                longer.push([&start[..], &[index]].concat());
            }
        }
        combinations = longer;
    }
    combinations
}

/// Returns a template's condition that holds for all of `wanted`, and for none of `unwanted`.
pub fn condition(
    settings: &[Setting],
    wanted: &BTreeSet<Combination>,
    unwanted: &BTreeSet<Combination>,
) -> String {
    let mut products: Vec<Product> = Vec::new();
    for combination in wanted {
        if !products.iter().any(|product| has(product, combination)) {
            products.push(widest_product(settings, combination, unwanted));
        }
    }
    let mut alternatives = Vec::new();
    for product in &products {
        let pairs = settings.iter().zip(product);
        let tests = pairs.filter_map(|(setting, indices)| setting.test(indices));
        alternatives.push(call("and", tests.collect()));
    }
    call("or", alternatives)
}

fn has(product: &Product, combination: &Combination) -> bool {
    let mut pairs = product.iter().zip(combination);
    pairs.all(|(indices, index)| indices.contains(index))
}

/// Starts with one combination, and adds every index that lets no unwanted combination in.
fn widest_product(
    settings: &[Setting],
    start: &Combination,
    unwanted: &BTreeSet<Combination>,
) -> Product {
    let mut product = Vec::from_iter(start.iter().map(|index| BTreeSet::from([*index])));
    let mut try_adding = |position: usize, indices: Range<usize>| {
        let mut wider = product.clone();
        wider[position].extend(indices);
        if !unwanted.iter().any(|combination| has(&wider, combination)) {
            product = wider;
        }
    };
    // Whole settings come first, since a condition need not name those.
    for (position, setting) in settings.iter().enumerate() {
        try_adding(position, 0..setting.choices());
    }
    for (position, setting) in settings.iter().enumerate() {
        for index in 0..setting.choices() {
            try_adding(position, index..index + 1);
        }
    }
    product
}

fn call(function: &str, arguments: Vec<String>) -> String {
    match &arguments[..] {
        [only] => only.clone(),
        _ => format!("{function} ({})", arguments.join(") (")),
    }
}
