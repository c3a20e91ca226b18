//! What the chart makes of its values. These need neither root nor a cluster.

use std::fs;

use serde_json::{Value, json};
use xtask::{process::output, programs::Program};

use crate::bed::CHART;

pub fn render(values: &[&str]) -> anyhow::Result<String> {
    let mut helm = Program::Helm.command()?;
    output(helm.env_clear().args(["template", "distlock", CHART, "--kube-version=1.32.0"]).args(values))
}

pub fn alert_rules() -> Value {
    let values = ["--set=image.repository=a,prometheusRule.enabled=true", "--show-only=templates/monitoring.yaml"];
    serde_saphyr::from_str::<Value>(&render(&values).unwrap()).unwrap()["spec"].take()
}

#[test]
#[ignore = "needs Helm: cargo xtask test"]
fn a_mistake_in_the_values_is_named() {
    assert!(render(&[]).unwrap_err().to_string().contains("set image.repository: no image is published"));
    for (value, word) in [
        ("replicaCount=3", "replicaCount"),
        ("log.format=yaml", "format"),
        ("image.repository=host/distlock:1", "repository"),
        ("watchNamespaces={A}", "watchNamespaces"),
        ("networkPolicy.enable=true", "enable"),
    ] {
        let refusal = render(&["--set=image.repository=a", "--set", value]).unwrap_err().to_string();
        assert!(refusal.contains("schema") && refusal.contains(word), "{refusal}");
    }
    let digest = format!("sha256:{}", "0".repeat(64));
    let pinned = render(&[&format!("--set=image.repository=host:5000/distlock,image.digest={digest}")]).unwrap();
    assert!(pinned.contains(&format!("\"host:5000/distlock@{digest}\"")));
}

#[test]
#[ignore = "needs Helm and promtool: cargo xtask test"]
fn each_alert_fires_on_its_fault_alone() {
    let alerts = ["DistlockNoLeader", "DistlockLocksNotReady", "DistlockHoldsLost", "DistlockStoreErrors"];
    let case = |firing: &str| {
        let series = |alert, name: &str, labels: &str, healthy, faulty| {
            let values = if alert == firing { faulty } else { healthy };
            json!({"series": format!("distlock_{name}{{namespace=\"default\",{labels}}}"), "values": values})
        };
        let samples = alerts
            .iter()
            .filter(|it| **it == firing)
            .map(|it| json!({"labels": format!("{{alertname=\"{it}\"}}"), "value": 1}));
        json!({
            "interval": "1m",
            "input_series": [
                series(alerts[0], "leader", "", "1+0x20", "0+0x20"),
                series(alerts[1], "locks_not_ready", r#"backend="sql""#, "0+0x20", "1+0x20"),
                series(alerts[2], "losses_total", r#"backend="sql",reason="a""#, "3+0x20", "_x15 1+0x5"),
                series(alerts[3], "store_errors_total", r#"backend="sql",reason="a""#, "3+0x20", "0+1x20"),
            ],
            "promql_expr_test": [{
                "expr": r#"count by (alertname) (ALERTS{alertstate="firing"})"#,
                "eval_time": "20m",
                "exp_samples": samples.collect::<Vec<_>>(),
            }],
        })
    };
    let cases: Vec<_> = alerts.into_iter().chain(["none"]).map(case).collect();
    let folder = xtask::scratch("alerts").unwrap();
    fs::write(folder.path().join("rules"), alert_rules().to_string()).unwrap();
    fs::write(folder.path().join("tests"), json!({"rule_files": ["rules"], "tests": cases}).to_string()).unwrap();
    output(Program::Promtool.command().unwrap().current_dir(&folder).args(["test", "rules", "tests"])).unwrap();
}
