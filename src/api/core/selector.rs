//! Kubernetes' LabelSelector, as both dialects spell it.

use serde::Deserialize;

use crate::document::{Field as F, Refuse, Report, Schema};
use crate::model::{Labels, Requirement, Selector};

/// Atomic, as Kubernetes' own selectors are: an apply replaces the whole, and is not joined with another's keys.
/// A key that was ignored would widen the selection, and hand machines the configs of other pools.
pub(crate) const fn field(name: &'static str) -> F {
    F::object(name, FIELDS)
        .keywords(r#"{"x-kubernetes-map-type": "atomic"}"#)
        .refusing(Refuse::All)
}

const FIELDS: &[F] = &[
    F::new("matchLabels", Schema::TextMap),
    F::list(
        "matchExpressions",
        &Schema::Object(&[
            F::text("key").required(),
            F::new(
                "operator",
                Schema::Choice(&["Exists", "DoesNotExist", "In", "NotIn"]),
            )
            .required(),
            F::texts("values"),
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
    /// An empty selector gives one that matches everything.
    pub fn to_model(&self, report: &mut Report) -> Selector {
        let labels = self
            .match_labels
            .iter()
            .map(|(key, value)| (key.clone(), Requirement::In(vec![value.clone()])));
        let mut requirements: Vec<_> = labels.collect();
        report.each(
            "matchExpressions",
            &self.match_expressions,
            |report,
             Expression {
                 key,
                 operator,
                 values,
             }| {
                let requirement = match operator.as_str() {
                    "In" => Requirement::In(values.clone()),
                    "NotIn" => Requirement::NotIn(values.clone()),
                    "Exists" => Requirement::Exists,
                    _ => Requirement::DoesNotExist,
                };
                let is_misread = report
                    .findings
                    .iter()
                    .any(|finding| finding.path.0.starts_with(&report.here.0));
                let takes_values = operator.ends_with("In");
                if takes_values == values.is_empty() && !is_misread {
                    let help = "In and NotIn need values; Exists and DoesNotExist take none";
                    report.error(
                        "values",
                        format!("these values do not fit the operator {operator}"),
                        help,
                    );
                }
                requirements.push((key.clone(), requirement));
            },
        );
        Selector::All(requirements)
    }
}
