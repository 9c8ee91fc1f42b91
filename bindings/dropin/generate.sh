#!/usr/bin/env bash
# Writes the C types and constants in src/sys, or in the folder that is given, from the installed headers.
# On Debian 12 it needs bindgen, libclang1-14, libclang-common-14-dev, libibverbs-dev, librdmacm-dev and libfabric-dev.
set -euo pipefail
out=${1:-$(dirname "$0")/src/sys}
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

any_of() { echo "($(echo $1 | tr ' ' '|'))"; }

# Generates one file from $headers, with the allow-lists $types and $constants.
# The types in $unused only ever stand behind a pointer. Those whose size depends on the CPU come from the libc crate.
generate() {
    local aliases=() skipped
    skipped=$(any_of "$unused pthread_mutex_t pthread_cond_t iovec")
    for type in $unused; do aliases+=(--raw-line "pub type $type = c_void;"); done
    printf '#include <%s>\n' $headers >"$scratch/headers.h"
    bindgen "$scratch/headers.h" \
        --allowlist-type "$(any_of "$types")" --allowlist-var "$(any_of "$constants")" \
        --blocklist-type "$skipped" --opaque-type "$skipped" \
        --no-layout-tests --no-doc-comments --no-prepend-enum-name --no-derive-debug --with-derive-default \
        --size_t-is-usize --no-rustfmt-bindings \
        --raw-line "// Written by generate.sh from the headers of $1, which are used under their BSD licence." \
        --raw-line "use super::*;" "${aliases[@]}" |
        sed 's/:: std :: os :: raw :: //g; s/:: std :: option :: //g' |
        rustfmt --config max_width=400,use_small_heuristics=Max >"$out/${1/-/_}.rs"
}

# bindgen gives most constants the type u32. This gives some the type of the fields that they go in.
retype() { sed -Ei "s/^(pub const $(any_of "$3")): \w+/\1: $2/" "$out/$1.rs"; }

headers="infiniband/verbs.h rdma/rdma_cma.h"
types="ibv_(device_attr|device_cap_flags|port_attr|gid_entry|gid_type|fork_status|access_flags|send_flags|wc_flags)
    ibv_(srq_init_attr|qp_init_attr|qp_init_attr_ex|qp_init_attr_mask|qp_attr|qp_attr_mask)
    verbs_context ibv_(qp_ex|async_event|srq_attr_mask|create_cq_wc_flags|qp_create_send_ops_flags|cq_init_attr_mask)
    ibv_create_cq_attr_flags ibv_srq_init_attr_ex ibv_srq_init_attr_mask rdma_(cm_id|cm_event|addrinfo)"
constants="IBV_LINK_LAYER_ETHERNET RAI_PASSIVE RDMA_OPTION_ID RDMA_OPTION_ID_REUSEADDR RDMA_UDP_QKEY"
unused=$(echo _compat_ibv_port_attr verbs_ex_private ibv_{mw,mw_bind,xrcd,rwq_ind_table,counters,flow,flow_action,td,wq} \
    ibv_{xrcd,rwq_ind_table,counters,td,wq,parent_domain}_init_attr ibv_{ops_wr,values_ex,wc_tm_info} \
    ibv_{counter_attach,flow_action_esp,qp_rate_limit,modify_cq,wq,flow,qp_open}_attr)
generate rdma-core
retype rdma_core c_int "RAI_PASSIVE RDMA_OPTION_\w+"

headers="rdma/fabric.h rdma/fi_atomic.h rdma/fi_cm.h rdma/fi_collective.h rdma/fi_errno.h rdma/fi_tagged.h
    rdma/providers/fi_prov.h"
types="fi_provider fi_mr_mode fid_(mr|av|cq|eq|ep|cntr|poll|stx)"
flags="FI_(MSG|RMA|TAGGED|ATOMIC|READ|WRITE|RECV|SEND|REMOTE_READ|REMOTE_WRITE|REMOTE_CQ_DATA|MORE|COMPLETION)
    FI_(INJECT|INJECT_COMPLETE|TRANSMIT_COMPLETE|DELIVERY_COMPLETE|LOCAL_COMM|REMOTE_COMM|SOURCE|DIRECTED_RECV)
    FI_(PEEK|CLAIM|DISCARD|MULTI_RECV|RMA_EVENT|SYNC_ERR|MATCH_COMPLETE)
    FI_(SELECTIVE_COMPLETION|FETCH_ATOMIC|COMPARE_ATOMIC) FI_ORDER_(SAS|RAW|WAW|RMA_RAW|RMA_WAW|ATOMIC_...)"
integers="FI_(OPT_ENDPOINT|OPT_MIN_MULTI_RECV|ENABLE|ETOOSMALL|EOPBADSTATE|EAVAIL|EBADFLAGS|ENOCQ|ETRUNC|ENOAV) FI_MR_(VIRT_ADDR|ALLOCATED|PROV_KEY)"
constants="$flags $integers FI_(PROV_SPECIFIC|SOCKADDR|CLASS_EP)"
unused=$(echo fid_{nic,pep,wait,mc,av_set} fi_{wait,poll,av_set,collective}_attr fi_eq_err_entry fi_msg_collective)
generate libfabric
retype libfabric u64 "$flags"
retype libfabric c_int "$integers FI_MR_BASIC"
retype libfabric usize "FI_CLASS_\w+"
