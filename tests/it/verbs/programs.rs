//! Debian's own programs under `rdmalab exec`, as an ordinary user. They need `cargo build --workspace` first.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use super::linux::compile;
use super::*;
use crate::support::Lab;

const NOBODY: u32 = 65534;
const LOSSES: [&str; 2] = ["", "--loss 1%"];

/// A folder with the command and its library, which anyone may use.
pub(super) struct Installation(pub Lab);

impl Installation {
    fn without_library() -> Self {
        let lab = Lab::new();
        fs::set_permissions(lab.path(""), Permissions::from_mode(0o777)).unwrap();
        // A copy made in this process could still be open for writing in another test's fork.
        assert!(
            Command::new("cp")
                .arg(env!("CARGO_BIN_EXE_rdmalab"))
                .arg(lab.path(""))
                .status()
                .unwrap()
                .success()
        );
        Self(lab)
    }

    pub fn new() -> Self {
        let (installation, name) = (Self::without_library(), "librdmalab_dropin.so");
        let built = Path::new(env!("CARGO_BIN_EXE_rdmalab")).with_file_name(name);
        fs::copy(built, installation.0.path(name)).expect("run `cargo build --workspace` first");
        installation
    }

    pub fn start(&self, options: &str, program: &str) -> Child {
        let mut command = Command::new("timeout");
        command
            .args(["--kill-after=5", "120", "./rdmalab", "exec"])
            .args(options.split_whitespace())
            .arg("--")
            .args(program.split_whitespace());
        // Root of a user namespace is an ordinary user already, and cannot become another.
        let is_root = fs::metadata(self.0.path("")).unwrap().uid() == 0
            && fs::read_to_string("/proc/self/uid_map")
                .unwrap()
                .contains("4294967295");
        if is_root {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
            .current_dir(self.0.path(""))
            .env("TMPDIR", self.0.path(""))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    }

    /// Runs a server and then its client. In both, `PORT` stands for a free port and `HOST` for the server's device.
    #[track_caller]
    pub fn pair(&self, options: &str, server: &str, client: &str) -> String {
        let (host, port) = (own_address(), free_port());
        let fill = |line: &str| {
            line.replace("HOST", &host.to_string())
                .replace("PORT", &port.to_string())
        };
        let mut serving = self.start(&format!("{options} --address {host}"), &fill(server));
        let is_managed = server.contains("HOST") && !options.contains("iwarp");
        while !is_managed && !is_listening(port) && serving.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_millis(10));
        }
        let output = persist(
            || {
                self.start(
                    &format!("{options} --address {}", own_address()),
                    &fill(client),
                )
            },
            is_managed,
        );
        output + &finish(serving)
    }
}

pub(super) fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    // Below the ports that the kernel hands out.
    let next =
        || (10_000 + std::process::id() % 100 * 200 + NEXT.fetch_add(1, Ordering::Relaxed)) as u16;
    std::iter::repeat_with(next)
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

pub(super) fn is_listening(port: u16) -> bool {
    let sockets = ["tcp", "tcp6"]
        .map(|table| fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default())
        .concat();
    let mut rows = sockets
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>());
    rows.any(|row| row[1].ends_with(&format!(":{port:04X}")) && row[3] == "0A")
}

fn outcome(program: Child) -> Result<String, String> {
    let output = program.wait_with_output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    // After its last ping, rping closes its event channel while its other thread may still read it, and then exits with 255.
    let lost_its_race =
        text == "client DISCONNECT EVENT...\nrdma_get_cm_event: Bad file descriptor\n";
    if output.status.success() || lost_its_race {
        Ok(text)
    } else {
        Err(format!("{}: {text}", output.status))
    }
}

#[track_caller]
pub(super) fn finish(program: Child) -> String {
    outcome(program).unwrap_or_else(|text| panic!("{text}"))
}

/// Where nothing shows that a server listens, a client that is refused tries again.
#[track_caller]
pub(super) fn persist(start: impl Fn() -> Child, may_be_early: bool) -> String {
    for _ in 0..if may_be_early { 100 } else { 0 } {
        match outcome(start()) {
            Err(text)
                if ["REJECTED", "UNREACHABLE", "refused", "Couldn't connect"]
                    .iter()
                    .any(|it| text.contains(it)) =>
            {
                std::thread::sleep(Duration::from_millis(300));
            }
            outcome => return outcome.unwrap_or_else(|text| panic!("{text}")),
        }
    }
    finish(start())
}

#[test]
fn exec_names_the_command_that_builds_a_missing_library() {
    let text = outcome(Installation::without_library().start("", "true")).unwrap_err();
    assert!(
        text.contains("status: 2") && text.contains("bindings/install.sh"),
        "{text}"
    );
}

#[test]
#[ignore = "needs the drop-in library and ibverbs-utils"]
fn the_device_is_listed_and_the_ping_pongs_pass() {
    let lab = Installation::new();
    let listing = finish(lab.start("", "ibv_devinfo -v"));
    assert!(
        ["rdmalab0", "PORT_ACTIVE", "RoCE v2"]
            .iter()
            .all(|it| listing.contains(it)),
        "{listing}"
    );
    assert!(finish(lab.start("--transport iwarp", "ibv_devinfo")).contains("iWARP"));
    assert!(
        outcome(lab.start("", "./no-such-program"))
            .unwrap_err()
            .contains("cannot run")
    );
    for (program, losses) in [
        ("rc_pingpong", 2),
        ("rc_pingpong -e", 2),
        ("srq_pingpong", 2),
        ("uc_pingpong", 1),
        ("ud_pingpong", 1),
    ] {
        for loss in &LOSSES[..losses] {
            let line = format!("ibv_{program} -g 0 -c -n 300 -p PORT");
            let output = lab.pair(loss, &line, &format!("{line} 127.0.0.1"));
            assert!(
                output.matches("300 iters").count() == 2 && !output.contains("invalid"),
                "{output}"
            );
        }
    }
    compile(&lab.0, "exercise", &["-libverbs"]);
    lab.pair("", "./exercise 0 PORT", "./exercise 0 PORT 127.0.0.1");
}

#[test]
#[ignore = "needs the drop-in library and librdmacm-dev"]
fn waits_lifetimes_and_events_are_as_the_manual_pages_say() {
    let (lab, address) = (Installation::new(), own_address());
    compile(&lab.0, "lifetimes", &["-lrdmacm", "-libverbs"]);
    assert_eq!(
        finish(lab.start(
            &format!("--address {address}"),
            &format!("./lifetimes {address}")
        )),
        ""
    );
}

#[test]
#[ignore = "needs the drop-in library and libibverbs-dev"]
fn a_program_with_its_own_rpath_still_gets_our_device_and_one_that_sends_nothing_is_warned() {
    let lab = Installation::new();
    assert!(
        finish(lab.start("", "true")).starts_with("rdmalab: warning: the program sent no packet")
    );
    let real = Command::new("cc")
        .arg("-print-file-name=libibverbs.so.1")
        .output()
        .unwrap()
        .stdout;
    let folder = Path::new(str::from_utf8(&real).unwrap().trim())
        .parent()
        .unwrap()
        .display();
    compile(
        &lab.0,
        "exercise",
        &[
            "-libverbs",
            &format!("-Wl,--disable-new-dtags,-rpath,{folder}"),
        ],
    );
    assert_eq!(
        lab.pair("", "./exercise 0 PORT", "./exercise 0 PORT 127.0.0.1"),
        ""
    );
}

#[test]
#[ignore = "needs the drop-in library and rdmacm-utils"]
fn rping_passes_over_roce_and_iwarp() {
    let lab = Installation::new();
    for transport in ["--transport roce", "--transport iwarp"] {
        for loss in LOSSES {
            let line = "rping -V -v -C 50 -S 1000 -a HOST -p PORT";
            // With -q, rping makes its queue pair itself and moves it through the states.
            for own_pair in ["", "-q"] {
                let output = lab.pair(
                    &format!("{transport} {loss}"),
                    &format!("{line} {own_pair} -s"),
                    &format!("{line} {own_pair} -c"),
                );
                assert_eq!(output.matches("rdma-ping-49:").count(), 2, "{output}");
            }
        }
        let output = lab.pair(
            transport,
            "rdma_server -s HOST -p PORT",
            "rdma_client -s HOST -p PORT",
        );
        assert_eq!(output.matches("end 0").count(), 2, "{output}");
    }
}

#[test]
#[ignore = "needs the drop-in library, rdmacm-utils and tshark"]
fn both_ends_of_a_capture_read_in_wireshark() {
    let lab = Installation::new();
    for (transport, filter) in [("roce", "infiniband.mad"), ("iwarp", "iwarp_mpa")] {
        let line = "rping -C 2 -a HOST -p PORT";
        lab.pair(
            &format!("--transport {transport}"),
            &format!("./rdmalab exec --transport {transport} --address HOST --capture a.pcap -- {line} -s"),
            &format!("{line} -c"),
        );
        lab.0.rdmalab(&["decode", "a.pcap"]).with_status(0);
        let frames = |filter| {
            let mut tshark = Command::new("tshark");
            tshark.args([
                "-o",
                "tcp.try_heuristic_first:TRUE",
                "--disable-protocol",
                "rpcordma",
                "-Y",
                filter,
                "-r",
            ]);
            String::from_utf8(tshark.arg(lab.0.path("a.pcap")).output().unwrap().stdout)
                .unwrap()
                .lines()
                .count()
        };
        assert!(frames(filter) >= 4 && frames("_ws.malformed") == 0);
    }
}

#[test]
#[ignore = "needs the drop-in library and perftest"]
fn perftest_passes() {
    let lab = Installation::new();
    for test in ["send", "write", "read", "atomic"] {
        for kind in ["bw", "lat"] {
            for loss in LOSSES {
                let line = format!("ib_{test}_{kind} -F -n 200 -p PORT");
                let output = lab.pair(loss, &line, &format!("{line} 127.0.0.1"));
                assert!(
                    output
                        .lines()
                        .any(|line| line.split_whitespace().nth(1) == Some("200")),
                    "{output}"
                );
            }
        }
    }
}

#[test]
#[ignore = "needs the drop-in library, libfabric-bin and libfabric-dev"]
fn libfabric_finds_the_provider_and_passes_its_data_checks() {
    let (lab, transport) = (Installation::new(), "--transport ultra-ethernet");
    assert!(finish(lab.start("", "fi_info")).contains("provider: rdmalab\n"));
    for (profile, has_tags) in [("ai-base", false), ("ai-full", true)] {
        assert_eq!(
            outcome(lab.start(
                &format!("{transport} --profile {profile}"),
                "fi_info -c FI_TAGGED"
            ))
            .is_ok(),
            has_tags
        );
    }
    compile(&lab.0, "fabric", &["-lfabric"]);
    for loss in LOSSES {
        for mode in ["msg", "tagged"] {
            for size in [64, 100_000] {
                let line = format!("fi_pingpong -p rdmalab -e rdm -c -I 50 -S {size} -m {mode}");
                let output = lab.pair(
                    &format!("{transport} {loss}"),
                    &format!("{line} -B PORT"),
                    &format!("{line} -P PORT 127.0.0.1"),
                );
                assert_eq!(output.matches("=50").count(), 2, "{output}");
            }
        }
        finish(lab.start(&format!("{transport} {loss}"), "./fabric"));
    }
}
