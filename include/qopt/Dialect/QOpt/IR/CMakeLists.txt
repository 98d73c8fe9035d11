qopt_tablegen(QuantInterfaces.td
  QuantInterfaces.h.inc -gen-op-interface-decls
  QuantInterfaces.cpp.inc -gen-op-interface-defs)
qopt_tablegen(AccuracyInterfaces.td
  AccuracyInterfaces.h.inc -gen-op-interface-decls
  AccuracyInterfaces.cpp.inc -gen-op-interface-defs)
qopt_tablegen(OpInterfaces.td
  OpInterfaces.h.inc -gen-op-interface-decls
  OpInterfaces.cpp.inc -gen-op-interface-defs)
qopt_tablegen(QOptBase.td
  QOptDialect.h.inc -gen-dialect-decls
  QOptDialect.cpp.inc -gen-dialect-defs
  QOptEnums.h.inc -gen-enum-decls
  QOptEnums.cpp.inc -gen-enum-defs
  QOptAttrs.h.inc -gen-attrdef-decls
  QOptAttrs.cpp.inc -gen-attrdef-defs)
foreach(family Control Core Math Movement NN)
  qopt_tablegen(${family}Ops.td
    ${family}Ops.h.inc -gen-op-decls
    ${family}Ops.cpp.inc -gen-op-defs)
endforeach()
