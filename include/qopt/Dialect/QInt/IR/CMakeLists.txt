qopt_tablegen(QIntBase.td
  QIntDialect.h.inc -gen-dialect-decls
  QIntDialect.cpp.inc -gen-dialect-defs
  QIntEnums.h.inc -gen-enum-decls
  QIntEnums.cpp.inc -gen-enum-defs
  QIntAttrs.h.inc "-gen-attrdef-decls -attrdefs-dialect=qint"
  QIntAttrs.cpp.inc "-gen-attrdef-defs -attrdefs-dialect=qint")
qopt_tablegen(QIntOps.td
  QIntOps.h.inc -gen-op-decls
  QIntOps.cpp.inc -gen-op-defs)
