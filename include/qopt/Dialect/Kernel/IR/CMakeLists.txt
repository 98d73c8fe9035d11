qopt_tablegen(KernelOps.td
  KernelDialect.h.inc -gen-dialect-decls
  KernelDialect.cpp.inc -gen-dialect-defs
  KernelEnums.h.inc -gen-enum-decls
  KernelEnums.cpp.inc -gen-enum-defs
  KernelAttrs.h.inc "-gen-attrdef-decls -attrdefs-dialect=kernel"
  KernelAttrs.cpp.inc "-gen-attrdef-defs -attrdefs-dialect=kernel"
  KernelOps.h.inc -gen-op-decls
  KernelOps.cpp.inc -gen-op-defs)
