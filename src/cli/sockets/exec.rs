//! `rdmalab exec`

use std::ffi::{CString, OsStr, OsString};
use std::fs::DirBuilder;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use clap::ValueEnum;
use nix::ifaddrs::getifaddrs;
use nix::net::if_::InterfaceFlags;

use super::network::{Network, Protocol, failure};
use crate::cli::Status;
use crate::shared::error::{Error, Result};
use crate::sockets::{Device, warn_after_exit};

const LIBRARY: &str = "librdmalab_dropin.so";
/// The file names under which programs look for the libraries that the drop-in library replaces.
const ALIASES: [&str; 7] = [
    "libibverbs.so.1",
    "libibverbs.so",
    "librdmacm.so.1",
    "librdmacm.so",
    "libmlx5.so.1",
    "libefa.so.1",
    PROVIDER,
];
const PROVIDER: &str = "librdmalab-fi.so";

/// Returns the settings that make MPI libraries, UCX and libfabric use our device, and neither TCP nor
/// shared memory. Each gives way to one that the user has set.
fn middleware(transport: Protocol) -> Vec<(&'static str, &'static str)> {
    let mut settings = vec![
        // Debian's Open MPI turns its UCX and libfabric components off, and UCX's takes only some adapters.
        ("OMPI_MCA_mtl", "ofi"),
        ("OMPI_MCA_opal_common_ucx_tls", "any"),
        ("OMPI_MCA_opal_common_ucx_devices", "any"),
        ("OMPI_MCA_btl", "self"),
        ("MPIR_CVAR_NOLOCAL", "1"),
    ];
    // Open MPI 4's `osc rdma` crashes in a compare-and-swap over libfabric, so one-sided operations go as messages.
    let over_libfabric = [
        ("OMPI_MCA_pml", "cm"),
        ("OMPI_MCA_osc", "^ucx,sm,rdma"),
        ("MPIR_CVAR_CH4_NETMOD", "ofi"),
    ];
    // libfabric 1.17's `ofi_rxm` hangs when `MPI_Mprobe` claims a message that it has cut into segments.
    let unsegmented = ("FI_OFI_RXM_SAR_LIMIT", "0");
    match transport {
        Protocol::Roce => settings.extend([
            unsegmented,
            ("OMPI_MCA_pml", "ucx"),
            ("OMPI_MCA_osc", "ucx"),
            ("OMPI_MCA_mtl_ofi_provider_include", "verbs"),
            ("UCX_TLS", "rc_verbs,ud_verbs,self"),
        ]),
        Protocol::Iwarp => {
            settings.extend(over_libfabric);
            settings.extend([("FI_PROVIDER", "verbs"), unsegmented]);
        }
        Protocol::UltraEthernet => {
            settings.extend(over_libfabric);
            settings.push(("FI_PROVIDER", "rdmalab"));
        }
    }
    settings
}

/// Puts `first` at the start of one of the environment's lists.
fn prepend(command: &mut Command, list: &str, first: &OsStr) {
    let mut all = first.to_owned();
    if let Some(rest) = std::env::var_os(list).filter(|rest| !rest.is_empty()) {
        all.extend([":".into(), rest]);
    }
    command.env(list, all);
}

/// Whether an interface other than loopback is up and has an IPv4 address.
fn has_outer_address() -> bool {
    getifaddrs().into_iter().flatten().any(|interface| {
        interface.flags.contains(InterfaceFlags::IFF_UP)
            && !interface.flags.contains(InterfaceFlags::IFF_LOOPBACK)
            && interface
                .address
                .is_some_and(|it| it.as_sockaddr_in().is_some())
    })
}

/// Words the warning for a program that sends nothing, with the causes that fit these options and this machine.
fn unused_warning(arguments: &Arguments) -> String {
    let for_mpi = match (arguments.network.transport, arguments.profile.as_deref()) {
        (Protocol::Iwarp, _) if !has_outer_address() => Some(
            "MPI and libfabric find iWARP only if an interface other than loopback has an IPv4 address, and none has.",
        ),
        (Protocol::UltraEthernet, Some("ai-base" | "ai-full")) => {
            Some("MPI needs `--profile hpc`, because it matches tags with ignored bits.")
        }
        _ => None,
    };
    let opening = for_mpi.map_or("If it should have, it".into(), |cause| {
        format!("{cause}\n  Another program")
    });
    format!(
        "rdmalab: warning: the program sent no packet through rdmalab\n  \
        {opening} may have chosen TCP or shared memory, or be statically linked.\n"
    )
}

/// Makes a file that the library removes at its first packet, and arranges the warning if it stays.
fn watch_for_traffic(folder: &Path, warning: &str) -> Option<PathBuf> {
    let (_, marker) = tempfile::Builder::new()
        .prefix("unused-")
        .tempfile_in(folder)
        .ok()?
        .keep()
        .ok()?;
    let name = CString::new(marker.as_os_str().as_bytes()).ok()?;
    if warn_after_exit(&name, warning).is_err() {
        let _ = std::fs::remove_file(&marker);
    }
    Some(marker)
}

#[derive(clap::Args)]
pub(in crate::cli) struct Arguments {
    #[command(flatten)]
    network: Network,
    /// What the libfabric provider allows [default: hpc]
    #[arg(long, value_parser = ["ai-base", "ai-full", "hpc"])]
    profile: Option<String>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

/// Replaces this process with the program, so that its signals and exit status reach the caller
/// directly.
pub(super) fn execute(arguments: &Arguments) -> Result<Status> {
    let network = &arguments.network;
    // On iWARP, `middleware` hides our provider unless the user has chosen the providers.
    if arguments.profile.is_some()
        && network.transport == Protocol::Iwarp
        && std::env::var_os("FI_PROVIDER").is_none()
    {
        return Err(Error::input(
            "`--profile` is for the Ultra Ethernet provider, which iWARP does not use",
            "leave it out, or give `--transport ultra-ethernet`",
        ));
    }
    // A trial device reports wrong options here, where the error is clearer than inside the
    // program.
    let mut trial = network.config()?;
    trial.port = (network.transport != Protocol::Iwarp).then_some(0);
    drop(Device::open(trial).map_err(failure)?);
    let library = library()?;
    let folder = aliases(&library)?;

    let mut command = Command::new(&arguments.command[0]);
    command.args(&arguments.command[1..]);
    prepend(&mut command, "LD_LIBRARY_PATH", folder.as_os_str());
    prepend(&mut command, "FI_PROVIDER_PATH", folder.as_os_str());
    // Only preloading comes before a program's own RPATH. A path that would split the list is left to the search.
    let splits = library
        .as_os_str()
        .as_bytes()
        .iter()
        .any(|byte| b" :".contains(byte));
    prepend(
        &mut command,
        "LD_PRELOAD",
        if splits {
            PROVIDER.as_ref()
        } else {
            library.as_os_str()
        },
    );
    // AddressSanitizer would refuse to start behind a preloaded library. Ours replaces no allocator.
    prepend(
        &mut command,
        "ASAN_OPTIONS",
        "verify_asan_link_order=0".as_ref(),
    );
    command.envs(
        middleware(network.transport)
            .into_iter()
            .filter(|(name, _)| std::env::var_os(name).is_none()),
    );
    let absolute = |path: &Option<PathBuf>| {
        path.as_ref()
            .map(std::path::absolute)
            .transpose()
            .map_err(failure)
    };
    let settings: [(_, Option<OsString>); 10] = [
        (
            "TRANSPORT",
            network
                .transport
                .to_possible_value()
                .map(|value| value.get_name().into()),
        ),
        (
            "ADDRESS",
            network.address.map(|address| address.to_string().into()),
        ),
        ("LOSS", Some(network.loss.to_string().into())),
        ("DUPLICATION", Some(network.duplication.to_string().into())),
        ("REORDERING", Some(network.reordering.to_string().into())),
        ("MARKING", Some(network.marking.to_string().into())),
        (
            "CONGESTION_CONTROL",
            network.congestion_control.clone().map(Into::into),
        ),
        ("CAPTURE", absolute(&network.capture)?.map(Into::into)),
        ("KEYS", absolute(&network.keys)?.map(Into::into)),
        ("PROFILE", arguments.profile.clone().map(Into::into)),
    ];
    for (name, value) in settings {
        match value {
            Some(value) => command.env(format!("RDMALAB_{name}"), value),
            None => command.env_remove(format!("RDMALAB_{name}")),
        };
    }
    command.env_remove("RDMALAB_PACKAGE");
    // An `exec` inside another leaves the warning to the outer one.
    let marker = std::env::var_os("RDMALAB_UNUSED")
        .is_none()
        .then(|| watch_for_traffic(&folder, &unused_warning(arguments)))
        .flatten();
    command.envs(marker.iter().map(|marker| ("RDMALAB_UNUSED", marker)));
    let cause = format!(
        "cannot run `{}`: {}",
        arguments.command[0].display(),
        command.exec()
    );
    let _ = marker.map(std::fs::remove_file);
    Err(Error::input(
        cause,
        "check its name, and that it is installed",
    ))
}

/// Finds the drop-in library beside this executable, or else in `../lib`. The Python package names its
/// own folder in the environment, because there the executable is Python's.
fn library() -> Result<PathBuf> {
    let binary = match std::env::var_os("RDMALAB_PACKAGE") {
        Some(folder) => Path::new(&folder).join("rdmalab"),
        None => std::env::current_exe().map_err(failure)?,
    };
    let places = [
        binary.with_file_name(LIBRARY),
        binary.with_file_name("../lib").join(LIBRARY),
    ];
    places.iter().find_map(|place| place.canonicalize().ok()).ok_or_else(|| {
        let remedy =
            "run `bindings/install.sh` in rdmalab's source folder, or `cargo build --release --workspace`";
        Error::input(format!("{} is missing", places[0].display()), remedy)
    })
}

/// Makes a folder of symbolic links from each alias to the library. Programs load code from it, so
/// no other user may write to it.
fn aliases(library: &Path) -> Result<PathBuf> {
    let make = || {
        let user = tempfile::tempfile()?.metadata()?.uid();
        let name = format!(
            "rdmalab-{user}-{:016x}",
            xxhash_rust::xxh3::xxh3_64(library.as_os_str().as_bytes())
        );
        let folder = std::path::absolute(std::env::temp_dir().join(name))?;
        let unless_there = |error: io::Error| {
            if error.kind() == io::ErrorKind::AlreadyExists {
                Ok(())
            } else {
                Err(error)
            }
        };
        DirBuilder::new()
            .mode(0o700)
            .create(&folder)
            .or_else(unless_there)?;
        let found = folder.symlink_metadata()?;
        if !found.is_dir() || found.uid() != user || found.mode() & 0o077 != 0 {
            return Err(io::Error::other(format!(
                "{} is open to others",
                folder.display()
            )));
        }
        ALIASES
            .iter()
            .try_for_each(|alias| symlink(library, folder.join(alias)).or_else(unless_there))?;
        Ok(folder)
    };
    make().map_err(|error| {
        Error::machine(
            format!("cannot link the libraries: {error}"),
            "set TMPDIR to a folder of your own",
        )
    })
}
