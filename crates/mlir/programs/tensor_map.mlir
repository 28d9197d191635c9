// A kernel that loads a tile of 4 by 8 through a tensor map, from row 14 and column 8 of a matrix of 16 by 32 whose
// elements count from 0. The tile's last two rows lie past the matrix, and read as 0. It needs compute capability 9.0.
//
// prints: 456
// prints: 495
// prints: 0
!matrix = memref<16x32xf32>
!tile = memref<4x8xf32>
!shared_tile = memref<4x8xf32, 3>
!map = !nvgpu.tensormap.descriptor<tensor = !shared_tile, swizzle = none, l2promo = none, oob = zero, interleave = none>
!barrier = !nvgpu.mbarrier.group<memorySpace = #gpu.address_space<workgroup>>

module attributes {gpu.container_module} {
  func.func private @print_f32(f32)
  memref.global "private" @shared : !shared_tile {alignment = 128}

  func.func @main() -> i32 {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c2 = arith.constant 2 : index
    %c4 = arith.constant 4 : index
    %c7 = arith.constant 7 : index
    %c8 = arith.constant 8 : index
    %c14 = arith.constant 14 : index
    %c16 = arith.constant 16 : index
    %c32 = arith.constant 32 : index
    %tile_bytes = arith.constant 128 : index
    %ticks = arith.constant 1000000 : index

    %host_matrix = memref.alloc() : !matrix
    scf.for %row = %c0 to %c16 step %c1 {
      scf.for %column = %c0 to %c32 step %c1 {
        %row_start = arith.muli %row, %c32 : index
        %i = arith.addi %row_start, %column : index
        %integer = arith.index_cast %i : index to i32
        %value = arith.sitofp %integer : i32 to f32
        memref.store %value, %host_matrix[%row, %column] : !matrix
      }
    }
    %start = gpu.wait async
    %matrix, %has_matrix = gpu.alloc async [%start] () : !matrix
    %tile, %has_tile = gpu.alloc async [%has_matrix] () : !tile
    %uploaded = gpu.memcpy async [%has_tile] %matrix, %host_matrix : !matrix, !matrix
    gpu.wait [%uploaded]

    %any_matrix = memref.cast %matrix : !matrix to memref<*xf32>
    %map = nvgpu.tma.create.descriptor %any_matrix box[%c4, %c8] : memref<*xf32> -> !map

    gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
        threads(%tx, %ty, %tz) in (%sx = %c1, %sy = %c1, %sz = %c1) {
      %shared = memref.get_global @shared : !shared_tile
      %barrier = nvgpu.mbarrier.create -> !barrier
      nvgpu.mbarrier.init %barrier[%c0], %c1 : !barrier
      nvvm.fence.proxy {kind = #nvvm.proxy_kind<async>}
      nvgpu.mbarrier.arrive.expect_tx %barrier[%c0], %tile_bytes : !barrier
      // Coordinates go from the innermost axis outwards.
      nvgpu.tma.async.load %map[%c8, %c14], %barrier[%c0] to %shared : !map, !barrier -> !shared_tile
      %phase = arith.constant false
      nvgpu.mbarrier.try_wait.parity %barrier[%c0], %phase, %ticks : !barrier
      scf.for %row = %c0 to %c4 step %c1 {
        scf.for %column = %c0 to %c8 step %c1 {
          %value = memref.load %shared[%row, %column] : !shared_tile
          memref.store %value, %tile[%row, %column] : !tile
        }
      }
      gpu.terminator
    }

    %host_tile = memref.alloc() : !tile
    %again = gpu.wait async
    %downloaded = gpu.memcpy async [%again] %host_tile, %tile : !tile, !tile
    %freed_tile = gpu.dealloc async [%downloaded] %tile : !tile
    %freed_matrix = gpu.dealloc async [%freed_tile] %matrix : !matrix
    gpu.wait [%freed_matrix]

    %first = memref.load %host_tile[%c0, %c0] : !tile
    %last_inside = memref.load %host_tile[%c1, %c7] : !tile
    %outside = memref.load %host_tile[%c2, %c0] : !tile
    func.call @print_f32(%first) : (f32) -> ()
    func.call @print_f32(%last_inside) : (f32) -> ()
    func.call @print_f32(%outside) : (f32) -> ()
    %status = arith.constant 0 : i32
    return %status : i32
  }
}
