add_qopt_library(QOptConv
  Buffer.cpp
  Layer.cpp
  Tile.cpp

  Emit/ChannelStage.cpp
  Emit/ConvStage.cpp
  Emit/CopyStage.cpp
  Emit/DensePairs.cpp
  Emit/DenseStage.cpp
  Emit/DenseTile.cpp
  Emit/DepthwiseStage.cpp
  Emit/Epilogue.cpp
  Emit/InnerStage.cpp
  Emit/IntakeStage.cpp
  Emit/MatrixVectorStage.cpp
  Emit/Pairs.cpp
  Emit/Panel.cpp
  Emit/PatchStage.cpp
  Emit/PlanarStage.cpp
  Emit/PlanarStrip.cpp
  Emit/RecordTable.cpp
  Emit/ResampleStage.cpp
  Emit/Sharing.cpp
  Emit/SmallWeights.cpp
  Emit/Stage.cpp
  Emit/SumStage.cpp
  Emit/TapPacking.cpp
  Emit/TiedWeights.cpp
  Emit/Unfolder.cpp
  Emit/WinogradStage.cpp

  Plan/Chain.cpp
  Plan/CostModel.cpp
  Plan/Explain.cpp
  Plan/Plan.cpp
  Plan/StageGraph.cpp

  Target/AArch64.cpp
  Target/ConvTarget.cpp
  Target/CortexM.cpp
  Target/RISCV.cpp
  Target/X86.cpp

  LINK_LIBS
  QOptKernelBuilder
  QOptKernelDialect
  QOptNumerics
  QOptQIntUtils
  QOptTarget)
target_include_directories(QOptConv PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
