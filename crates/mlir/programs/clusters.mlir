// A grid of 4 by 6 blocks, in clusters of 2 by 3. Each block writes, as four digits, its cluster's x and y and then its
// own x and y in that cluster. It needs compute capability 9.0.
//
// prints: 0
// prints: 12
// prints: 1000
// prints: 1112
module attributes {gpu.container_module} {
  gpu.module @kernels {
    gpu.func @locate(%out: memref<6x4xi32>) kernel {
      %c10 = arith.constant 10 : index
      %cluster_x = gpu.cluster_id x
      %cluster_y = gpu.cluster_id y
      %inner_x = gpu.cluster_block_id x
      %inner_y = gpu.cluster_block_id y
      %0 = arith.muli %cluster_x, %c10 : index
      %1 = arith.addi %0, %cluster_y : index
      %2 = arith.muli %1, %c10 : index
      %3 = arith.addi %2, %inner_x : index
      %4 = arith.muli %3, %c10 : index
      %5 = arith.addi %4, %inner_y : index
      %digits = arith.index_cast %5 : index to i32
      %x = gpu.block_id x
      %y = gpu.block_id y
      memref.store %digits, %out[%y, %x] : memref<6x4xi32>
      gpu.return
    }
  }

  func.func private @print_i32(i32)

  func.func @print_block(%out: memref<6x4xi32>, %x: index, %y: index) {
    %digits = memref.load %out[%y, %x] : memref<6x4xi32>
    func.call @print_i32(%digits) : (i32) -> ()
    return
  }

  func.func @main() -> i32 {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c2 = arith.constant 2 : index
    %c3 = arith.constant 3 : index
    %c4 = arith.constant 4 : index
    %c5 = arith.constant 5 : index
    %c6 = arith.constant 6 : index

    %host = memref.alloc() : memref<6x4xi32>
    %start = gpu.wait async
    %out, %allocated = gpu.alloc async [%start] () : memref<6x4xi32>
    %launched = gpu.launch_func async [%allocated] @kernels::@locate
        clusters in (%c2, %c3, %c1) blocks in (%c4, %c6, %c1) threads in (%c1, %c1, %c1) args(%out : memref<6x4xi32>)
    %copied = gpu.memcpy async [%launched] %host, %out : memref<6x4xi32>, memref<6x4xi32>
    %freed = gpu.dealloc async [%copied] %out : memref<6x4xi32>
    gpu.wait [%freed]

    func.call @print_block(%host, %c0, %c0) : (memref<6x4xi32>, index, index) -> ()
    func.call @print_block(%host, %c1, %c2) : (memref<6x4xi32>, index, index) -> ()
    func.call @print_block(%host, %c2, %c0) : (memref<6x4xi32>, index, index) -> ()
    func.call @print_block(%host, %c3, %c5) : (memref<6x4xi32>, index, index) -> ()
    %status = arith.constant 0 : i32
    return %status : i32
  }
}
