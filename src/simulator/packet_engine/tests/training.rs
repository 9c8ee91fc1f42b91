//! Random training steps of a tiny model, on four GPUs.

use super::draft::Draft;

const MODEL: &str =
    "pattern = 'training'; hosts = 4; layers = 4; hidden = 32; ffn = 48; heads = 4; sequence = 64";

const DENSE_LAYOUTS: &[&str] = &[
    "data_parallel = 4",
    "tensor_parallel = 2; order = ['data', 'tensor']",
    "tensor_parallel = 4; sequence_parallel = true; tensor_overlap = false",
    "context_parallel = 2; tensor_parallel = 2",
    "pipeline_parallel = 2; virtual_stages = 2; microbatches = 2",
    "pipeline_parallel = 2; schedule = 'bidirectional'; microbatches = 4",
    "pipeline_parallel = 4; global_batch = 4; micro_batch = 2",
];

const EXPERT_LAYOUTS: &[&str] = &[
    "expert_parallel = 4",
    "expert_parallel = 2; tensor_parallel = 2; expert_tensor_parallel = 1",
    "expert_parallel = 2; pipeline_parallel = 2; dense_layers = 1; shared_experts = 1",
];

pub(super) fn write(draft: &mut Draft) {
    draft.write(MODEL);
    let has_experts = draft.one_in(2);
    let layouts = if has_experts {
        EXPERT_LAYOUTS
    } else {
        DENSE_LAYOUTS
    };
    let layout = draft.write_any(layouts);
    if has_experts {
        draft.write("experts = 4; experts_per_token = 2; expert_ffn = 16");
        draft.write_any(&[
            "expert_exchange = 'nccl'",
            "expert_exchange = 'deepep'; servers_per_token = 1",
            "expert_exchange = 'deepep-low-latency'; dispatch_precision = 'bf16'; combine_precision = 'fp8'",
        ]);
        draft.sometimes(3, &["expert_skew = 1.5"]);
    }
    match draft.choose("sharding", &["none", "optimizer", "full"]) {
        "full" if layout.contains("pipeline") => false,
        "full" => draft.sometimes(2, &["overlap = false", "prefetch = 2"]),
        _ => draft.sometimes(2, &["overlap = false", "bucket = '20KB'"]),
    };
    draft.sometimes(
        2,
        &[
            "vocabulary = 100; tied_embeddings = true; gated = false",
            "kv_heads = 4; head_size = 16",
            "kv_rank = 8; query_rank = 8; rope_size = 4",
        ],
    );
    draft.sometimes(
        2,
        &[
            "recompute = 'full'; precision = 'fp8'; bytes_per_value = 1",
            "recompute = 'selective'; fused_attention = false",
            "forward_time = '1us'; backward_time = '300ns'; optimizer_time = '2us'",
        ],
    );
}
