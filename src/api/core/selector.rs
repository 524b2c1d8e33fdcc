//! Kubernetes' LabelSelector: its schema, and its translation to the model's `Selector`.

use serde::Deserialize;

use crate::document::{Field, Refuse, Report, Schema};
use crate::model::{Labels, Requirement, Selector};

/// Returns the schema of a field that holds a selector.
///
/// The field is atomic, as Kubernetes' own selectors are: a server-side apply replaces all of it.
/// Every unknown key is an error, because an ignored key would widen the selection and give
/// machines the configs of other pools.
pub(crate) const fn field(name: &'static str) -> Field {
    Field::object(name, FIELDS)
        .keywords(r#"{"x-kubernetes-map-type": "atomic"}"#)
        .refusing(Refuse::All)
}

const FIELDS: &[Field] = &[
    Field::new("matchLabels", Schema::TextMap),
    Field::list(
        "matchExpressions",
        &Schema::Object(&[
            Field::text("key").required(),
            Field::new(
                "operator",
                Schema::Choice(&["Exists", "DoesNotExist", "In", "NotIn"]),
            )
            .required(),
            Field::texts("values"),
        ]),
    ),
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct LabelSelector {
    match_labels: Labels,
    match_expressions: Option<Vec<Expression>>,
}

#[derive(Deserialize)]
struct Expression {
    key: String,
    operator: String,
    #[serde(default)]
    values: Vec<String>,
}

impl LabelSelector {
    /// Translates the selector, and reports its errors. An empty selector matches everything.
    pub fn to_model(&self, report: &mut Report) -> Selector {
        let mut requirements = Vec::new();
        for (key, value) in &self.match_labels {
            requirements.push((key.clone(), Requirement::In(vec![value.clone()])));
        }
        report.each(
            "matchExpressions",
            &self.match_expressions,
            |report, expression| {
                expression.check(report);
                requirements.push((expression.key.clone(), expression.requirement()));
            },
        );
        Selector::All(requirements)
    }
}

impl Expression {
    fn requirement(&self) -> Requirement {
        match self.operator.as_str() {
            "In" => Requirement::In(self.values.clone()),
            "NotIn" => Requirement::NotIn(self.values.clone()),
            "Exists" => Requirement::Exists,
            _ => Requirement::DoesNotExist,
        }
    }

    /// Reports values that do not fit the operator, unless this expression has a finding already.
    fn check(&self, report: &mut Report) {
        let has_finding = report
            .findings
            .iter()
            .any(|finding| finding.path.0.starts_with(&report.here.0));
        let needs_values = self.operator.ends_with("In");
        let has_values = !self.values.is_empty();
        if needs_values != has_values && !has_finding {
            report.error(
                "values",
                format!("these values do not fit the operator {}", self.operator),
                "In and NotIn need values; Exists and DoesNotExist take none",
            );
        }
    }
}
