//! What all commands share: help, statuses and standard streams.

use crate::support::Sandbox;

#[test]
fn an_unknown_command_is_a_usage_error() {
    Sandbox::new().run("frobnicate").exits(2).says("frobnicate");
}

#[test]
fn every_command_has_examples_a_manual_page_and_completions() {
    let sandbox = Sandbox::new();
    sandbox.run("man -o man1").succeeds();
    let completions = sandbox.run("completions bash").succeeds().stdout;
    let help = sandbox.run("--help").succeeds().stdout;
    let names: Vec<_> = (help.lines().skip_while(|line| *line != "Commands:").skip(1))
        .take_while(|line| !line.is_empty())
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|name| !["", "help"].contains(name))
        .collect();
    assert!(names.contains(&"man"), "{help}");
    for name in names {
        let help = sandbox.run(&format!("help {name}")).succeeds();
        help.prints("Examples:");
        assert!(sandbox.path(&format!("man1/barepmc-{name}.1")).exists());
        assert!(completions.contains(&format!("barepmc,{name})")), "{name}");
    }
}

#[test]
fn a_closed_pipe_is_not_an_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let sandbox = Sandbox::new();
    let output = sandbox.barepmc("man").stdout(writer).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    assert!(output.status.success());
}
