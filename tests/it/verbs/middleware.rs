//! MPI, UCX and rdma-core's own test suite under `rdmalab exec`. Each test has a network namespace of its own.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use super::eventually;
use super::linux::compile_with;
use super::programs::{Installation, finish, is_listening};

const INSIDE: &str = "RDMALAB_IN_NAMESPACE";
/// libfabric's verbs provider lists a device only if some interface other than loopback is up.
const SET_UP: &str = "PATH=$PATH:/usr/sbin:/sbin; ip link set lo up && ip link add near type veth peer name far \
    && ip address add 192.0.2.1/24 dev near && ip link set near up && exec \"$@\"";

/// Runs `test` in a new network namespace, by starting the calling test again there.
fn in_namespace(test: impl FnOnce(Installation)) {
    if std::env::var_os(INSIDE).is_some() {
        return test(Installation::new());
    }
    let is_root = std::fs::metadata("/proc/self").unwrap().uid() == 0;
    let output = Command::new("unshare")
        .arg(if is_root { "-n" } else { "-rn" })
        .args(["sh", "-c", SET_UP, "sh"])
        .arg(std::env::current_exe().unwrap())
        .args([
            "--ignored",
            "--exact",
            std::thread::current().name().unwrap(),
        ])
        .envs(
            [
                INSIDE,
                "OMPI_ALLOW_RUN_AS_ROOT",
                "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM",
            ]
            .map(|name| (name, "1")),
        )
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(text.contains("ok. 1 passed"), "{text}");
}

/// Says whether the program that `timeout` has started is blocked in a read of an eventfd.
fn is_reading(timeout: u32) -> bool {
    let read = |path: String| std::fs::read_to_string(path).unwrap_or_default();
    let program = read(format!("/proc/{timeout}/task/{timeout}/children"));
    let call = read(format!("/proc/{}/syscall", program.trim()));
    let mut words = call.split(' ');
    let is_read = words.next() == Some(&libc::SYS_read.to_string());
    let descriptor = words
        .next()
        .and_then(|word| u32::from_str_radix(word.trim_start_matches("0x"), 16).ok());
    is_read
        && descriptor.is_some_and(|it| {
            read(format!("/proc/{}/fdinfo/{it}", program.trim())).contains("eventfd")
        })
}

/// Runs mpi.c on four ranks at 1% loss, and returns the summary of the job's captures.
fn run_mpi(lab: &Installation, transport: &str, options: &str) -> serde_json::Value {
    compile_with("mpicc", &lab.0, "mpi", &[]);
    let output = finish(lab.start(
        &format!("--transport {transport} --loss 1% --capture job.pcap"),
        &format!("mpirun --oversubscribe -n 4 {options} ./mpi"),
    ));
    assert!(
        output.matches("passed").count() == 4 && !output.contains("rdmalab:"),
        "{output}"
    );
    let captures = ["job.pcap", "job.2.pcap", "job.3.pcap", "job.4.pcap"];
    let summary = lab
        .0
        .rdmalab(&[&["decode", "--json"], &captures[..]].concat())
        .with_status(0)
        .json();
    assert_eq!(summary["frames"]["other"], 0);
    summary
}

/// Checks that the job's data went through our transport, and that some of it was lost there.
fn check_rows(rows: &serde_json::Value) {
    // The largest all-to-all and all-gather alone each move 200,000 bytes between 12 pairs of ranks.
    const LEAST_BYTES: u64 = 2 * 12 * 200_000;
    let sum = |key| {
        rows.as_array()
            .unwrap()
            .iter()
            .map(|row| row[key].as_u64().unwrap())
            .sum::<u64>()
    };
    assert!(
        sum("bytes") > LEAST_BYTES && sum("retransmissions") > 0,
        "{rows}"
    );
}

#[test]
#[ignore = "needs the drop-in library, Open MPI and the right to make a network namespace"]
fn open_mpi_passes_over_ucx() {
    in_namespace(|lab| check_rows(&run_mpi(&lab, "roce", "")["queue_pairs"]));
}

#[test]
#[ignore = "needs the drop-in library, Open MPI and the right to make a network namespace"]
fn open_mpi_passes_over_our_libfabric_provider() {
    in_namespace(|lab| check_rows(&run_mpi(&lab, "ultra-ethernet", "")["uet_contexts"]));
}

#[test]
#[ignore = "needs the drop-in library, Open MPI and the right to make a network namespace"]
fn open_mpi_passes_over_the_verbs_provider() {
    in_namespace(|lab| {
        check_rows(&run_mpi(&lab, "roce", "--mca pml cm --mca osc pt2pt")["queue_pairs"])
    });
}

#[test]
#[ignore = "needs the drop-in library and the right to make a network namespace"]
fn the_warning_names_what_mpi_lacks() {
    in_namespace(|lab| {
        let warning = |options| finish(lab.start(options, "true"));
        assert!(warning("--transport ultra-ethernet --profile ai-full").contains("--profile hpc"));
        assert!(!warning("--transport ultra-ethernet").contains("MPI"));
        assert!(!warning("--transport iwarp").contains("MPI"));
        let unplug = "PATH=$PATH:/usr/sbin:/sbin; ip link delete near";
        assert!(
            Command::new("sh")
                .args(["-c", unplug])
                .status()
                .unwrap()
                .success()
        );
        assert!(warning("--transport iwarp").contains("other than loopback"));
        lab.0
            .rdmalab(&["exec", "--transport", "iwarp", "--profile", "hpc", "true"])
            .refused(&["iWARP does not use"]);
    });
}

#[test]
#[ignore = "needs the drop-in library, ucx-utils, qperf, rdmacm-utils and the right to make a network namespace"]
fn ucx_perftest_qperf_cmtime_and_udaddy_complete() {
    in_namespace(|lab| {
        for test in ["tag_lat", "tag_bw -s 100000", "ucp_put_bw", "ucp_fadd"] {
            let output = lab.pair(
                "",
                "ucx_perftest -p PORT",
                &format!("ucx_perftest -p PORT -n 200 -w 10 -t {test} 127.0.0.1"),
            );
            assert!(
                output.contains("Final:") && !output.contains("rdmalab:"),
                "{output}"
            );
        }
        let tests = "rc_lat uc_lat ud_lat rc_rdma_read_lat rc_compare_swap_mr";
        // qperf names its peer by LID, which only the addresses 127.0.x.y have.
        let server = lab.start("--address 127.0.0.1", "qperf -lp 19765");
        eventually(|| is_listening(19765));
        let client = format!("qperf 127.0.0.1 -lp 19765 -t 1 -to 60 {tests} quit");
        let output = finish(lab.start("--address 127.0.0.2", &client)) + &finish(server);
        assert_eq!(output.matches(" = ").count(), 5, "{output}");
        let output = lab.pair("", "udaddy -b HOST", "udaddy -s HOST");
        assert_eq!(
            output.matches("data transfers complete").count(),
            2,
            "{output}"
        );

        // cmtime's server never ends. Its client would wait for ever after a refusal, so it starts once the server waits for events.
        let server = lab.start("--address 127.0.0.1", "cmtime -b 127.0.0.1");
        eventually(|| is_reading(server.id()));
        let output = finish(lab.start("--address 127.0.0.2", "cmtime -c 100 -s 127.0.0.1"));
        assert!(
            output.contains("disconnect") && !output.contains("error"),
            "{output}"
        );
        Command::new("kill")
            .arg(server.id().to_string())
            .status()
            .unwrap();
        server.wait_with_output().unwrap();
    });
}

#[test]
#[ignore = "needs the drop-in library, rdma-core, python3-pyverbs and the right to make a network namespace"]
fn the_pyverbs_suite_passes() {
    in_namespace(|lab| {
        // Debian ships the suite as documentation, with its larger files compressed.
        let unpack = "cp -r /usr/share/doc/rdma-core/tests . && gunzip -r tests";
        assert!(
            Command::new("sh")
                .args(["-c", unpack])
                .current_dir(lab.0.path(""))
                .status()
                .unwrap()
                .success()
        );
        // The suite draws sizes and flags at random, so it gets a seed.
        lab.0.write(
            "tests/seeded.py",
            "import random\nrandom.seed(1)\nimport run_tests\n",
        );
        let output = finish(lab.start("", "/usr/bin/python3 -B tests/seeded.py -v"));
        let number_after = |words| {
            let digits = output
                .rsplit_once(words)?
                .1
                .split(|it: char| !it.is_ascii_digit())
                .next();
            digits?.parse::<u32>().ok()
        };
        let counts = number_after("\nRan ").zip(number_after("\nOK (skipped="));
        assert!(
            counts.is_some_and(|(ran, skipped)| ran - skipped >= 80),
            "{output}"
        );
    });
}
