//! The demo kernel: runs the workload that its command line names.

#![no_std]
#![no_main]

use barepmc_demo::{Options, Verdict, exit, print, println, profiler, report, smp, workloads};

barepmc_demo::entry!(main);

fn main(options: &Options) -> Verdict {
    let name = options.workload.unwrap_or(workloads::ALL[0].name);
    let Some(workload) = workloads::ALL.iter().find(|workload| workload.name == name) else {
        print!("demo: there is no workload `{name}`; choose one of:");
        workloads::ALL
            .iter()
            .for_each(|workload| print!(" {}", workload.name));
        println!();
        exit(Verdict::Fail);
    };
    println!(
        "demo: {name} on {} CPU(s), {}-bit",
        smp::cpu_count(),
        usize::BITS
    );
    loop {
        // `serve` is for attaching to, so it does not wait.
        if options.auto || name != "serve" {
            profiler::begin();
        }
        workload.run(options);
        profiler::finish();
        // This ends QEMU. A board goes on to serve the next measurement.
        report(Verdict::Pass);
    }
}
