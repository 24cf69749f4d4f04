/* The outcomes that the containers and the pool share. */
#ifndef PWQ_STATUS_H
#define PWQ_STATUS_H

typedef enum {
    PWQ_OK,
    PWQ_EMPTY,
    PWQ_FULL,
    PWQ_CLOSED,
    PWQ_DECLINED, /* the first item is not of the kind asked for */
    PWQ_KEPT,     /* accepted, and left with its owner: see pool/deferral.h */
    PWQ_NO_MEMORY
} pwq_status;

#endif
