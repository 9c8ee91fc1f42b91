//! RDMA over ordinary sockets.
