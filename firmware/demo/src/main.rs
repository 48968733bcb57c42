//! The demo kernel: runs the workload that its command line names.

#![no_std]
#![no_main]

use barepmc_demo::{
    Options, Verdict, check, exit, print, println, profiler, report, smp, workloads,
};

barepmc_demo::entry!(main, profiler::with_detail);

fn main(options: &Options) -> Verdict {
    let name = options.workload.unwrap_or(workloads::ALL[0].name);
    if matches!(name, "check" | "sweep") {
        announce(name);
        check::serve(name == "sweep");
    }
    let Some(workload) = workloads::ALL.iter().find(|workload| workload.name == name) else {
        print!("demo: there is no workload `{name}`; choose one of:");
        workloads::ALL
            .iter()
            .for_each(|workload| print!(" {}", workload.name));
        println!(" check sweep");
        exit(Verdict::Fail);
    };
    announce(name);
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

fn announce(name: &str) {
    println!(
        "demo: {name} on {} CPU(s), {}-bit",
        smp::cpu_count(),
        usize::BITS
    );
}
