//! The demo kernel with no host: its command line and its verdicts.

use super::*;
use crate::support::demo_kernel;

const PASS: i32 = 33;
const FAIL: i32 = 35;

fn boot(sandbox: &Sandbox, command_line: &str, serial_ports: &str) -> Outcome {
    let mut command = sandbox.barepmc(&format!(
        "qemu --cpu core2 -- -display none -no-reboot -device isa-debug-exit,iobase=0xf4,iosize=4 {serial_ports}"
    ));
    command
        .arg("-kernel")
        .arg(demo_kernel("x86_64"))
        .args(["-append", command_line]);
    sandbox.spawn(&mut command).wait()
}

/// The report of what the kernel wrote to the file `line`.
fn report_of_line(sandbox: &Sandbox) -> Value {
    let mut command = sandbox.barepmc("report line --json --elf");
    sandbox
        .spawn(command.arg(demo_kernel("x86_64")))
        .wait()
        .succeeds()
        .json()
}

#[test]
fn auto_measures_with_no_host() {
    let sandbox = Sandbox::new();
    boot(&sandbox, "split auto", "-serial file:line").exits(PASS);
    assert_three_to_one(&report_of_line(&sandbox)["events"][0], 1.0);
}

#[test]
fn text_on_another_port_is_printable() {
    let sandbox = Sandbox::new();
    boot(
        &sandbox,
        "auto port=0x2f8 baud=57600 text split",
        "-serial null -serial file:line",
    )
    .exits(PASS);
    let line = std::fs::read(sandbox.path("line")).unwrap();
    assert!(
        line.iter()
            .all(|byte| byte.is_ascii_graphic() || b" \r\n".contains(byte))
    );
    assert_three_to_one(&report_of_line(&sandbox)["events"][0], 1.0);
}

#[test]
fn a_bad_command_line_fails_and_says_why() {
    for (command_line, message) in [
        ("splat", "no workload `splat`; choose one of: mix split"),
        (
            "split rounds=0",
            "`rounds=0` on the command line: expected a count",
        ),
        ("split baud=1234", "divides 115200"),
        ("split port=0x2f8", "no UART at port 0x2f8"),
        ("split x2apic", "has no x2APIC"),
        ("user auto", "needs demo-user-x86_64 as a boot module"),
    ] {
        boot(&Sandbox::new(), command_line, "-serial stdio")
            .exits(FAIL)
            .prints(message);
    }
}
